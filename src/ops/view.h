// Elements that lie at even steps along each axis, and copying between two such arrangements.
#pragma once

#include "base/arena.h"
#include "ops/tensor.h"

typedef struct View {
    void *data;
    DType dtype;
    Shape shape;
    int64_t strides[MAX_RANK]; // in elements; 0 along an axis that is broadcast
} View;

View view_dense(const void *data, DType dtype, Shape shape);
View view_new(Arena *arena, DType dtype, Shape shape); // dense, and not zeroed
// Axis i of the result is axis order[i] of the view.
View view_permuted(const View *view, const int64_t *order);

static inline View view_of(const Tensor *tensor) {
    return view_dense(tensor->data, tensor->dtype, tensor->shape);
}

// The view in another shape of as many elements, unless that would take a copy.
bool view_reshape(const View *view, const Shape *shape, View *reshaped);
// The view of a tensor that may be strided. If no view has its shape, it is copied to the arena.
View view_of_strided(Arena *arena, const Tensor *tensor);

// Its indices from `first` on along an axis.
View view_slice(View view, int axis, int64_t first, int64_t count);

static inline void *view_element(const View *view, int64_t offset) {
    return (char *)view->data + offset * (int64_t)dtype_size(view->dtype);
}

// Copies between views of one rank, and converts the elements. Along an axis where `to` is longer
// it gets zeros, and where it is shorter the rest is left out. Threaded.
void view_copy(const View *to, const View *from);
// The view itself if it has that type, else a dense copy.
View view_converted(Arena *arena, View view, DType dtype);
