#include "ops/heap.h"

#include "base/budget.h"
#include "base/sanitizer.h"
#include "ir/literal.h"

// Heads its block, and the data follows.
typedef struct Buffer {
    struct Buffer *next, **link;
    Heap *heap;
    Recycler *recycler;
    size_t size, charged, holders;
} Buffer;

struct Heap {
    Arena *arena;
    Recycler *recycler;
    Buffer *buffers;
    size_t size;
};

static void buffer_join(Buffer *buffer, Heap *heap, size_t charged) {
    buffer->next = heap->buffers;
    buffer->link = &heap->buffers;
    buffer->heap = heap;
    buffer->charged = charged;
    heap->size += buffer->size;
    if (buffer->next)
        buffer->next->link = &buffer->next;
    heap->buffers = buffer;
}

static void buffer_leave(Buffer *buffer) {
    *buffer->link = buffer->next;
    if (buffer->next)
        buffer->next->link = buffer->link;
    buffer->heap->size -= buffer->size;
    budget_refund(buffer->charged);
}

static void buffer_free(Buffer *buffer) {
    buffer_leave(buffer);
    recycler_give(buffer->recycler, buffer, buffer->size);
}

static void free_buffers(void *resource) {
    Heap *heap = resource;
    while (heap->buffers)
        buffer_free(heap->buffers);
}

Heap *heap_new(Arena *arena) {
    // The recycler is held by the outer arena, and so outlasts the buffers.
    Arena *inner = arena_new(arena);
    Heap *heap = NEW(inner, Heap);
    heap->arena = arena;
    arena_defer(inner, free_buffers, heap);
    return heap;
}

void heap_use_recycler(Heap *heap, Recycler *recycler) {
    if (!heap->recycler) {
        recycler_hold(heap->arena, recycler);
        heap->recycler = recycler;
    }
}

Arena *heap_arena(const Heap *heap) {
    return heap->arena;
}

size_t heap_size(const Heap *heap) {
    return heap->size;
}

static Buffer *buffer_new(Heap *heap, size_t data_size) {
    size_t size = sizeof(Buffer) + BUFFER_ALIGNMENT + data_size, charged = 0;
    Buffer *buffer = budget_charge(size, &charged) ? recycler_take(heap->recycler, size) : NULL;
    if (!buffer)
        fail_no_memory();
    *buffer = (Buffer){.recycler = heap->recycler, .size = size, .holders = 1};
    buffer_join(buffer, heap, charged);
    return buffer;
}

void tensor_allocate(Heap *heap, Tensor *tensor) {
    int64_t count = dims_count(tensor->shape.dims, (size_t)tensor->shape.rank);
    tensor->buffer = buffer_new(heap, tensor_size(tensor));
    char *start = (char *)(tensor->buffer + 1);
    tensor->data = start + (-(uintptr_t)start & (BUFFER_ALIGNMENT - 1));
    char *end = (char *)tensor->data + tensor_size(tensor);
    FORBID_MEMORY(end, (size_t)((char *)tensor->buffer + tensor->buffer->size - end));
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
    } else if (held.kind == TENSOR_DENSE && !held.strided) {
        tensor_allocate(heap, &held);
        if (tensor_size(tensor) > 0)
            memcpy(held.data, tensor->data, tensor_size(tensor));
    }
    return held;
}

Tensor tensor_take(Heap *heap, const Tensor *tensor) {
    Tensor taken = *tensor;
    if (!taken.buffer || taken.buffer->holders > 1) {
        taken.buffer = NULL;
        return tensor_hold(heap, &taken);
    }
    if (taken.buffer->recycler)
        heap_use_recycler(heap, taken.buffer->recycler);
    buffer_leave(taken.buffer);
    buffer_join(taken.buffer, heap, 0);
    return taken;
}

void tensor_release(Tensor *tensor) {
    if (tensor->buffer && --tensor->buffer->holders == 0) {
        for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
            tensor_release((Tensor *)tensor->data + i);
        buffer_free(tensor->buffer);
    }
    tensor->buffer = NULL;
    tensor->data = NULL;
}
