#include "ops/control/pieces.h"

#include <inttypes.h>

#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"

// A piece is `rows` runs of `length` elements, which lie `stride` apart in the whole.
typedef struct {
    char *start;
    int64_t rows, length, stride;
} Region;

static Region region_of(const Tensor *whole, int axis, int64_t begin, int64_t count) {
    const Shape *shape = &whole->shape;
    int64_t inner = shape_span(shape, axis + 1, shape->rank);
    int64_t first = tensor_count(whole) > 0 ? begin * inner : 0;
    return (Region){(char *)whole->data + (size_t)first * dtype_size(whole->dtype),
                    shape_span(shape, 0, axis), count * inner, shape->dims[axis] * inner};
}

Tensor piece_of(Heap *heap, const Tensor *whole, int axis, int64_t begin, int64_t count) {
    Tensor piece = {TENSOR_DENSE, whole->dtype, whole->shape};
    piece.shape.dims[axis] = count;
    tensor_allocate(heap, &piece);
    Region region = region_of(whole, axis, begin, count);
    StridedAxis axes[] = {{region.rows, region.length, region.stride}, {region.length, 1, 1}};
    strided_copy(dtype_size(whole->dtype), piece.data, region.start, axes, 2);
    return piece;
}

Tensor layer_of(Heap *heap, const Tensor *whole, int axis, int64_t position) {
    Tensor layer = piece_of(heap, whole, axis, position, 1);
    layer.shape.rank--;
    for (int i = axis; i < layer.shape.rank; i++)
        layer.shape.dims[i] = layer.shape.dims[i + 1];
    return layer;
}

static void put_piece(const Tensor *whole, int axis, int64_t begin, int64_t count,
                      const Tensor *piece) {
    Region region = region_of(whole, axis, begin, count);
    StridedAxis axes[] = {{region.rows, region.stride, region.length}, {region.length, 1, 1}};
    strided_copy(dtype_size(whole->dtype), region.start, piece->data, axes, 2);
}

// The shapes must agree, but for `free_axis` if that is not negative.
static void require_fit(const Tensor *pieces, int64_t i, int free_axis) {
    Shape shape = pieces[i].shape;
    if (free_axis >= 0)
        shape.dims[free_axis] = pieces[0].shape.dims[free_axis];
    if (pieces[i].kind != TENSOR_DENSE || pieces[i].dtype != pieces[0].dtype)
        fail("piece %" PRId64 " is not a tensor of %s", i, dtype_name(pieces[0].dtype));
    if (!shape_equal(&shape, &pieces[0].shape))
        fail("piece %" PRId64 " has shape %s, which does not fit the first, %s", i,
             shape_text(&pieces[i].shape).chars, shape_text(&pieces[0].shape).chars);
}

Tensor pieces_concatenated(Heap *heap, const Tensor *pieces, int64_t count, int64_t signed_axis) {
    Tensor whole = {TENSOR_DENSE, pieces[0].dtype, pieces[0].shape};
    int axis = axis_of(signed_axis, whole.shape.rank);
    for (int64_t i = 1; i < count; i++) {
        require_fit(pieces, i, axis);
        whole.shape.dims[axis] = dim_sum(whole.shape.dims[axis], pieces[i].shape.dims[axis]);
    }
    tensor_allocate(heap, &whole);
    for (int64_t i = 0, begin = 0; i < count; begin += pieces[i++].shape.dims[axis])
        put_piece(&whole, axis, begin, pieces[i].shape.dims[axis], &pieces[i]);
    return whole;
}

Shape shape_with_axis(const Shape *shape, int64_t signed_axis, int64_t size) {
    int axis = axis_of(signed_axis, shape->rank + 1);
    Shape result = {0};
    for (int i = 0; i <= shape->rank; i++)
        shape_push(&result, i == axis ? size : shape->dims[i - (i > axis)]);
    return result;
}

Tensor pieces_stacked(Heap *heap, const Tensor *pieces, int64_t count, int64_t axis) {
    Tensor whole = {TENSOR_DENSE, pieces[0].dtype, shape_with_axis(&pieces[0].shape, axis, count)};
    tensor_allocate(heap, &whole);
    for (int64_t i = 0; i < count; i++) {
        require_fit(pieces, i, -1);
        put_piece(&whole, axis_of(axis, whole.shape.rank), i, 1, &pieces[i]);
    }
    return whole;
}
