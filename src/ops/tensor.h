// Values at run time: dense row-major tensors, sequences of them, and the empty optional.
#pragma once

#include "base/limits.h"
#include "ir/codes.h"

typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

// The product of dims[begin..end). The executor has checked that no product overflows.
static inline int64_t shape_span(const Shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int axis = begin; axis < end; axis++)
        product *= shape->dims[axis];
    return product;
}

static inline int64_t shape_count(const Shape *shape) {
    return shape_span(shape, 0, shape->rank);
}

#define SHAPE(...) ((Shape){(int)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)), {__VA_ARGS__}})

Shape shape_from(const int64_t *dims, size_t rank); // fails above MAX_RANK
void shape_push(Shape *shape, int64_t dim);         // fails above MAX_RANK
bool shape_equal(const Shape *a, const Shape *b);
Shape shape_broadcast(const Shape *a, const Shape *b);    // NumPy's rule; fails if they do not fit
void shape_strides(const Shape *shape, int64_t *strides); // in elements
// The strides with which `shape` is read as the larger `target`: 0 along broadcast axes. Fails if
// it cannot be broadcast to that.
void shape_strides_as(const Shape *shape, const Shape *target, int64_t *strides);
// An axis in [-rank, rank) counted from the front. Fails outside that range.
int axis_of(int64_t axis, int rank);

// For messages: fail("... %s", shape_text(&shape).chars).
typedef struct {
    char chars[MAX_RANK * 22 + 3];
} ShapeText;
ShapeText shape_text(const Shape *shape);

typedef enum { TENSOR_DENSE, TENSOR_SEQUENCE, TENSOR_NONE } TensorKind;

// A sequence has the shape [n] and its data is n dense Tensors. An optional that holds a value is
// that value.
typedef struct Tensor {
    TensorKind kind;
    DType dtype;
    Shape shape;
    void *data;            // aligned for its type; null while only the shape is known
    struct Buffer *buffer; // keeps the data alive (heap.h); null if something else does
    // In place of `data`: the elements are those of this view (view.h) in row-major order, and may
    // have another float type. Only views, and kernels that say so, meet such a tensor.
    const struct View *strided;
} Tensor;

static inline int64_t tensor_count(const Tensor *tensor) {
    return shape_count(&tensor->shape);
}

static inline size_t tensor_size(const Tensor *tensor) {
    size_t element = tensor->kind == TENSOR_DENSE ? dtype_size(tensor->dtype) : sizeof(Tensor);
    return tensor->kind == TENSOR_NONE ? 0 : (size_t)tensor_count(tensor) * element;
}

static inline void *element_at(const Tensor *tensor, int64_t i) {
    return (char *)tensor->data + i * (int64_t)dtype_size(tensor->dtype);
}

static inline bool tensor_fits_container(const Tensor *tensor, Type type) {
    return tensor->kind == TENSOR_NONE
               ? type_is_optional(type)
               : (tensor->kind == TENSOR_SEQUENCE) == type_is_sequence(type);
}

static inline const char *tensor_kind_name(TensorKind kind) {
    static const char *const NAMES[] = {"a tensor", "a sequence", "an empty optional"};
    return NAMES[kind];
}

// One element of any runnable type, for parameters that come as tensors. Fails past the end.
int64_t tensor_int(const Tensor *tensor, int64_t i);
double tensor_real(const Tensor *tensor, int64_t i);
// The elements as dims, unchecked but for their number.
Shape tensor_as_shape(const Tensor *tensor);

// Cast's conversion between any two holdable types: floats round to nearest even; to an integer
// they truncate and saturate, and NaN gives 0; integers wrap. A sub-byte integer is the low bits of
// an int64. Not threaded for small counts.
void convert_elements(DType to_type, void *to, DType from_type, const void *from, int64_t count);
// The same, with a say in how minifloats are made.
void convert_rounding(DType to_type, void *to, DType from_type, const void *from, int64_t count,
                      MinifloatRounding rounding);
