// The portable matrix product, for every kernel that needs one.
#pragma once

#include "ops/tensor.h"

// Element (i, j) is data[i * row_stride + j * column_stride].
typedef struct {
    const void *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix matrix_by_rows(const void *data, int64_t row_stride) {
    return (Matrix){data, row_stride, 1};
}

// The transpose of what matrix_by_rows() sees in the same memory.
static inline Matrix matrix_by_columns(const void *data, int64_t column_stride) {
    return (Matrix){data, 1, column_stride};
}

// Integers wrap.
enum {
    PRODUCT_TYPES = ONLY(DTYPE_F32) | ONLY(DTYPE_F64) | ONLY(DTYPE_I32) | ONLY(DTYPE_U32) |
                    ONLY(DTYPE_I64) | ONLY(DTYPE_U64)
};

// c[rows, columns] = a[rows, depth] * b[depth, columns]
typedef struct {
    DType dtype; // of all three; one of PRODUCT_TYPES
    int64_t rows, columns, depth;
    Matrix a, b;
    void *c;          // overlaps neither a nor b
    int64_t c_stride; // from row to row
    bool accumulate;  // add to c
} Product;

// Threaded, except inside a parallel loop. It allocates nothing.
void matrix_multiply(const Product *product);

// A stack of products. The strides lead from one matrix to the next, in elements.
typedef struct {
    Shape shape;
    int64_t a_strides[MAX_RANK], b_strides[MAX_RANK];
} Batch;

// `first` is the stack's first product. The results follow one another.
void matrix_multiply_batch(const Product *first, const Batch *batch);

// How NumPy's matmul reads two dense tensors.
typedef struct {
    int64_t rows, columns, depth;
    Batch batch;
    Shape result;
} MatMulLayout;

MatMulLayout matmul_layout(const Shape *a, const Shape *b); // fails if they do not fit
// result = matmul(a, b), all dense.
void matmul_dense(const MatMulLayout *layout, DType dtype, const void *a, const void *b,
                  void *result);
