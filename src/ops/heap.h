// Counted buffers, for tensors whose size is known only while running.
#pragma once

#include "base/recycler.h"
#include "ops/tensor.h"

typedef struct Heap Heap;

// Buffers that are still held go with the arena, so a failure leaks nothing.
Heap *heap_new(Arena *arena);
Arena *heap_arena(const Heap *heap); // that it ends with
size_t heap_size(const Heap *heap);  // the bytes that are held
// Takes its buffers from the recycler from now on, unless it has one already.
void heap_use_recycler(Heap *heap, Recycler *recycler);

// Gives the tensor a buffer for its kind, type and shape. Fails if the shape is negative or too
// large. A sequence's items start as TENSOR_NONE.
void tensor_allocate(Heap *heap, Tensor *tensor);
// The same value, held anew: in the same buffer or cache if it has one, else in a copy.
Tensor tensor_hold(Heap *heap, const Tensor *tensor);
// The same dense value, held by this heap for later calls too. A buffer that nothing else holds
// moves there, and is charged to no call. `tensor` is not to be used again.
Tensor tensor_take(Heap *heap, const Tensor *tensor);
// Lets go of the tensor's buffer, if it has one. A sequence that ends lets go of its items.
void tensor_release(Tensor *tensor);
