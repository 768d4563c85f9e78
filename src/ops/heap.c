#include "ops/heap.h"

#include "ir/literal.h"

struct Heap {
    Arena *arena;
};

typedef struct Buffer {
    Arena *arena; // of this buffer alone
    size_t holders;
} Buffer;

Heap *heap_new(Arena *arena) {
    Heap *heap = NEW(arena, Heap);
    heap->arena = arena;
    return heap;
}

void tensor_allocate(Heap *heap, Tensor *tensor) {
    int64_t count = dims_count(tensor->shape.dims, (size_t)tensor->shape.rank);
    Arena *arena = arena_new(heap->arena);
    tensor->buffer = NEW(arena, Buffer);
    *tensor->buffer = (Buffer){arena, 1};
    tensor->data = arena_buffer(arena, tensor_size(tensor), 1);
    for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < count; i++)
        ((Tensor *)tensor->data)[i] = (Tensor){.kind = TENSOR_NONE};
}

Tensor tensor_hold(Heap *heap, const Tensor *tensor) {
    Tensor held = *tensor;
    if (held.buffer) {
        held.buffer->holders++;
    } else if (held.kind == TENSOR_SEQUENCE) {
        tensor_allocate(heap, &held);
        for (int64_t i = 0; i < tensor_count(tensor); i++)
            ((Tensor *)held.data)[i] = tensor_hold(heap, (const Tensor *)tensor->data + i);
    } else if (held.kind == TENSOR_DENSE) {
        tensor_allocate(heap, &held);
        if (tensor_size(tensor) > 0)
            memcpy(held.data, tensor->data, tensor_size(tensor));
    }
    return held;
}

void tensor_release(Tensor *tensor) {
    if (tensor->buffer && --tensor->buffer->holders == 0) {
        for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
            tensor_release((Tensor *)tensor->data + i);
        arena_free(tensor->buffer->arena);
    }
    tensor->buffer = NULL;
    tensor->data = NULL;
}
