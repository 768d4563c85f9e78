// The matrix product, for every kernel that needs one.
#pragma once

#include "base/arena.h"
#include "ops/op.h"
#include "ops/view.h"

// Element (i, j) is data[i * row_stride + j * column_stride].
typedef struct {
    const void *data;
    int64_t row_stride, column_stride;
    DType dtype; // a factor of an fp32 product may be held in a half type; unset for the product's
} Matrix;

// These two are for the factors of an fp32 product.
static inline DType matrix_dtype(Matrix matrix) {
    return matrix.dtype ? matrix.dtype : DTYPE_F32;
}

// What lies from element (i, j) on.
static inline Matrix matrix_from(Matrix matrix, int64_t i, int64_t j) {
    int64_t size = matrix_dtype(matrix) == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    matrix.data =
        (const char *)matrix.data + (i * matrix.row_stride + j * matrix.column_stride) * size;
    return matrix;
}

static inline Matrix matrix_by_rows(const void *data, int64_t row_stride) {
    return (Matrix){data, row_stride, 1};
}

// The transpose of what matrix_by_rows() sees in the same memory.
static inline Matrix matrix_by_columns(const void *data, int64_t column_stride) {
    return (Matrix){data, 1, column_stride};
}

static inline Matrix matrix_transposed(Matrix matrix) {
    return (Matrix){matrix.data, matrix.column_stride, matrix.row_stride, matrix.dtype};
}

static inline View matrix_view(Matrix matrix, int64_t rows, int64_t columns) {
    return (View){(void *)matrix.data,
                  matrix_dtype(matrix),
                  SHAPE(rows, columns),
                  {matrix.row_stride, matrix.column_stride}};
}

// Integers wrap.
enum {
    PRODUCT_TYPES = ONLY(DTYPE_F32) | ONLY(DTYPE_F64) | ONLY(DTYPE_I32) | ONLY(DTYPE_U32) |
                    ONLY(DTYPE_I64) | ONLY(DTYPE_U64)
};

// c[rows, columns] = a[rows, depth] * b[depth, columns]
typedef struct {
    DType dtype; // one of PRODUCT_TYPES
    int64_t rows, columns, depth;
    Matrix a, b;
    void *c;          // overlaps neither a nor b
    int64_t c_stride; // from row to row
    bool accumulate;  // add to c
} Product;

// In simple operations. A vector instruction does several multiplications at the cost of one.
static inline int64_t product_work(int64_t rows, int64_t columns, int64_t depth) {
    return (int64_t)MIN((double)rows * (double)columns * (double)(depth + 1) / 8, 1e15);
}

// A part of a matrix.
typedef struct {
    int64_t row, rows, column, columns;
} MatrixBlock;

// A backend's fast way to compute fp32 products. Threads may share it.
typedef struct Multiplier {
    void (*multiply)(const struct Multiplier *multiplier, const Product *product);
} Multiplier;

// Runs the reference kernel of an operator that has OP_MULTIPLIES.
static inline void run_with_multiplier(const OpCall *call, const Multiplier *multiplier) {
    OpCall lent = *call;
    lent.multiplier = multiplier;
    call->node->def->run(&lent);
}

// Without a multiplier, plain loops do it. Threaded, except inside a parallel loop.
void matrix_multiply(const Multiplier *multiplier, const Product *product);
// Whether it has so few rows or columns that the plain loops are as fast as any.
bool product_is_thin(const Product *product);

// A stack of products. The strides lead from one matrix to the next, in elements.
typedef struct {
    Shape shape;
    int64_t a_strides[MAX_RANK], b_strides[MAX_RANK];
} Batch;

// `first` is the stack's first product. Each gets its own a and b, and an arena for that long.
typedef void ProductVisitor(const void *context, const Product *product, int64_t item,
                            Arena *arena);
void for_each_product(const Product *first, const Batch *batch, ProductVisitor *visit,
                      const void *context);
// The results follow one another.
void matrix_multiply_batch(const Multiplier *multiplier, const Product *first, const Batch *batch);

// How NumPy's matmul reads two dense tensors.
typedef struct {
    int64_t rows, columns, depth;
    Batch batch;
    Shape result;
} MatMulLayout;

static inline bool matrices_fit(const Shape *a, const Shape *b) {
    return a->rank > 0 && b->rank > 0 && a->dims[a->rank - 1] == b->dims[MAX(b->rank - 2, 0)];
}

MatMulLayout matmul_stack_layout(const Shape *a, const Shape *b); // fails if they do not fit
// The same, but with one b for all, the stack of a is one tall matrix.
MatMulLayout matmul_layout(const Shape *a, const Shape *b);
// result = matmul(a, b), all dense, by plain loops.
void matmul_dense(const MatMulLayout *layout, DType dtype, const void *a, const void *b,
                  void *result);
