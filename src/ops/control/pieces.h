// Cutting a tensor into pieces along an axis, and putting pieces together. Results are on the heap.
#pragma once

#include "ops/heap.h"

// Positions [begin, begin + count) along the axis.
Tensor piece_of(Heap *heap, const Tensor *whole, int axis, int64_t begin, int64_t count);
// One position, without the axis.
Tensor layer_of(Heap *heap, const Tensor *whole, int axis, int64_t position);

// Both take one piece or more, and fail if their shapes do not fit. The axis may be negative.
Tensor pieces_concatenated(Heap *heap, const Tensor *pieces, int64_t count, int64_t axis);
// Along a new axis.
Tensor pieces_stacked(Heap *heap, const Tensor *pieces, int64_t count, int64_t axis);

// The shape with a new axis, which may be negative.
Shape shape_with_axis(const Shape *shape, int64_t axis, int64_t size);
