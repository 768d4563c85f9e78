// Tensors between the caller's form and the library's.
#include "api/session.h"

_Static_assert((int)AMPC_BF16 == (int)DTYPE_BF16 && (int)AMPC_NONE == (int)TENSOR_NONE,
               "types and kinds are numbered alike");

const char *ampc_dtype_name(ampc_dtype dtype) {
    return dtype_name((unsigned)dtype < DTYPE_COUNT ? (DType)dtype : DTYPE_UNKNOWN);
}

size_t ampc_dtype_size(ampc_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_size((DType)dtype) : 0;
}

static ampc_tensor tensor_for_caller(Arena *arena, const Tensor *tensor) {
    ampc_tensor result = {.dtype = (ampc_dtype)tensor->dtype,
                          .rank = (size_t)tensor->shape.rank,
                          .dims = tensor->shape.dims,
                          .data = tensor->data,
                          .kind = (ampc_kind)tensor->kind};
    if (tensor->kind == TENSOR_SEQUENCE) {
        ampc_tensor *items = NEW_ARRAY(arena, ampc_tensor, tensor_count(tensor));
        for (int64_t i = 0; i < tensor_count(tensor); i++)
            items[i] = tensor_for_caller(arena, (const Tensor *)tensor->data + i);
        result.data = items;
    }
    return result;
}

ampc_tensor *tensors_described(Arena *arena, NamedTensors tensors) {
    ampc_tensor *items = NEW_ARRAY(arena, ampc_tensor, tensors.count);
    for (size_t i = 0; i < tensors.count; i++) {
        items[i] = tensor_for_caller(arena, &tensors.items[i].tensor);
        items[i].name = tensors.items[i].name;
    }
    return items;
}

ampc_tensors *tensors_for_caller(Arena *arena, NamedTensors tensors) {
    for (size_t i = 0; i < tensors.count; i++) // the model may end first
        tensors.items[i].name = arena_format(arena, "%s", tensors.items[i].name);
    ampc_tensors *list = NEW(arena, ampc_tensors);
    *list = (ampc_tensors){arena, tensors, tensors_described(arena, tensors)};
    arena_move(arena, NULL);
    return list;
}

static void *items_from_caller(Arena *arena, const ampc_tensor *given, int64_t count) {
    Tensor *items = NEW_ARRAY(arena, Tensor, count);
    for (int64_t i = 0; i < count; i++) {
        if (given[i].kind != AMPC_DENSE)
            fail_as(STATUS_USAGE, "the items of a sequence must be dense");
        items[i] = tensor_from_caller(arena, &given[i]);
    }
    return items;
}

Tensor tensor_from_caller(Arena *arena, const ampc_tensor *given) {
    if ((unsigned)given->kind > AMPC_NONE || (unsigned)given->dtype >= DTYPE_COUNT)
        fail_as(STATUS_USAGE, "its kind or its type is not one that ampc defines");
    Tensor tensor = {(TensorKind)given->kind, (DType)given->dtype};
    if (tensor.kind == TENSOR_NONE)
        return tensor;
    if (given->rank > 0 && !given->dims)
        fail_as(STATUS_USAGE, "its dims are null");
    tensor.shape = shape_from(given->dims, given->rank);
    int64_t count = dims_count(given->dims, given->rank);
    if (count > 0 && !given->data)
        fail_as(STATUS_USAGE, "its data is null");
    if (tensor.kind == TENSOR_SEQUENCE) {
        tensor.shape = SHAPE(count);
        tensor.data = items_from_caller(arena, given->data, count);
    } else if (count == 0 || (uintptr_t)given->data % MAX(dtype_size(tensor.dtype), 1) != 0) {
        tensor.data = arena_copy(arena, given->data, tensor_size(&tensor), 1);
    } else {
        tensor.data = (void *)given->data;
    }
    return tensor;
}

size_t ampc_tensors_count(const ampc_tensors *tensors) {
    return tensors ? tensors->tensors.count : 0;
}

const ampc_tensor *ampc_tensors_items(const ampc_tensors *tensors) {
    return tensors ? tensors->items : NULL;
}

void ampc_tensors_free(ampc_tensors *tensors) {
    if (tensors)
        arena_free(tensors->arena);
}
