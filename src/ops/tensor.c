#include "ops/tensor.h"

#include <inttypes.h>
#include <stdio.h>

void shape_push(Shape *shape, int64_t dim) {
    if (shape->rank == MAX_RANK)
        fail_as(STATUS_UNSUPPORTED, "a tensor has more than %d dimensions", MAX_RANK);
    shape->dims[shape->rank++] = dim;
}

Shape shape_from(const int64_t *dims, size_t rank) {
    Shape shape = {0};
    for (size_t axis = 0; axis < rank; axis++)
        shape_push(&shape, dims[axis]);
    return shape;
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

static int64_t dim_from_end(const Shape *shape, int back) {
    return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

Shape shape_broadcast(const Shape *a, const Shape *b) {
    Shape result = {.rank = MAX(a->rank, b->rank)};
    for (int back = 1; back <= result.rank; back++) {
        int64_t left = dim_from_end(a, back), right = dim_from_end(b, back);
        if (left != right && left != 1 && right != 1)
            fail("shapes %s and %s do not broadcast", shape_text(a).chars, shape_text(b).chars);
        result.dims[result.rank - back] = left == 1 ? right : left;
    }
    return result;
}

void shape_strides(const Shape *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
}

void shape_strides_as(const Shape *shape, const Shape *target, int64_t *strides) {
    int64_t stride = 1;
    for (int back = 1; back <= MAX(shape->rank, target->rank); back++) {
        int64_t dim = dim_from_end(shape, back);
        if (back > target->rank || (dim != 1 && dim != dim_from_end(target, back)))
            fail("shape %s does not broadcast to %s", shape_text(shape).chars,
                 shape_text(target).chars);
        strides[target->rank - back] = dim == 1 ? 0 : stride;
        stride *= dim;
    }
}

int axis_of(int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        fail("axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

ShapeText shape_text(const Shape *shape) {
    ShapeText text = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(text.chars + length, sizeof text.chars - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    text.chars[length] = ']';
    return text;
}

static void read_element(const Tensor *tensor, int64_t i, DType dtype, void *element) {
    if (i < 0 || i >= tensor_count(tensor))
        fail("a tensor of shape %s has no element %" PRId64, shape_text(&tensor->shape).chars, i);
    const char *from = (const char *)tensor->data + (size_t)i * dtype_size(tensor->dtype);
    convert_elements(dtype, element, tensor->dtype, from, 1);
}

int64_t tensor_int(const Tensor *tensor, int64_t i) {
    int64_t element = 0;
    read_element(tensor, i, DTYPE_I64, &element);
    return element;
}

double tensor_real(const Tensor *tensor, int64_t i) {
    double element = 0;
    read_element(tensor, i, DTYPE_F64, &element);
    return element;
}

Shape tensor_as_shape(const Tensor *tensor) {
    Shape shape = {0};
    for (int64_t i = 0; i < tensor_count(tensor); i++)
        shape_push(&shape, tensor_int(tensor, i));
    return shape;
}
