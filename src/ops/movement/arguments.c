#include "ops/movement/arguments.h"

#include <inttypes.h>

bool axis_list_has(const AxisList *axes, int axis) {
    for (int i = 0; i < axes->count; i++)
        if (axes->items[i] == axis)
            return true;
    return false;
}

static void add_axis(AxisList *axes, int64_t given, int rank) {
    int axis = axis_of(given, rank);
    if (axis_list_has(axes, axis))
        fail("axis %d is listed twice", axis);
    axes->items[axes->count++] = axis;
}

static AxisList all_axes(int rank) {
    AxisList axes = {.count = rank};
    for (int axis = 0; axis < rank; axis++)
        axes.items[axis] = axis;
    return axes;
}

AxisList axis_list_from_input(const Tensor *axes, int rank) {
    if (!axes)
        return all_axes(rank);
    AxisList list = {0};
    for (int64_t i = 0; i < tensor_count(axes); i++)
        add_axis(&list, tensor_int(axes, i), rank);
    return list;
}

AxisList axis_list_from_attribute(const Node *node, const char *name, int rank) {
    Ints axes = attr_ints(node, name);
    if (axes.count == 0)
        return all_axes(rank);
    AxisList list = {0};
    for (size_t i = 0; i < axes.count; i++)
        add_axis(&list, axes.items[i], rank);
    return list;
}

void require_count(const Tensor *tensor, const char *name, int64_t count) {
    if (tensor_count(tensor) != count)
        fail("'%s' must have %" PRId64 " element%s, but has shape %s", name, count,
             count == 1 ? "" : "s", shape_text(&tensor->shape).chars);
}

void require_rank(const Tensor *tensor, const char *name, int rank) {
    if (tensor->shape.rank != rank)
        fail("'%s' must have rank %d, but has shape %s", name, rank,
             shape_text(&tensor->shape).chars);
}

void require_least_rank(const Tensor *tensor, const char *name, int rank) {
    if (tensor->shape.rank < rank)
        fail("'%s' must have rank %d or more, but has shape %s", name, rank,
             shape_text(&tensor->shape).chars);
}

void require_shape(const Tensor *tensor, const char *name, Shape shape) {
    if (!shape_equal(&tensor->shape, &shape))
        fail("'%s' must have shape %s, but has %s", name, shape_text(&shape).chars,
             shape_text(&tensor->shape).chars);
}

Shape sizes_from_input(const Tensor *tensor, const char *name) {
    Shape sizes = tensor_as_shape(tensor);
    for (int axis = 0; axis < sizes.rank; axis++)
        if (sizes.dims[axis] < 0)
            fail("'%s' must not be negative, but is %s", name, shape_text(&sizes).chars);
    return sizes;
}

void *elements_as(Arena *arena, DType dtype, const Tensor *tensor) {
    int64_t count = tensor_count(tensor);
    void *elements = arena_buffer(arena, (size_t)count, dtype_size(dtype));
    if (count > 0)
        convert_elements(dtype, elements, tensor->dtype, tensor->data, count);
    return elements;
}

int64_t dim_sum(int64_t a, int64_t b) {
    int64_t sum;
    if (__builtin_add_overflow(a, b, &sum))
        fail("a dimension of %" PRId64 " + %" PRId64 " is too large", a, b);
    return sum;
}

int64_t dim_product(int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        fail("a dimension of %" PRId64 " * %" PRId64 " is too large", a, b);
    return product;
}
