#include "compile/tensors.h"

_Static_assert((int)AMPC_BF16 == (int)DTYPE_BF16 && (int)AMPC_NONE == (int)TENSOR_NONE,
               "types and kinds are numbered alike");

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

Map tensors_by_name(Arena *arena, NamedTensors tensors) {
    Map map = {0};
    for (size_t i = 0; i < tensors.count; i++)
        map_put(arena, &map, tensors.items[i].name, &tensors.items[i].tensor);
    return map;
}

Tensor *tensors_copy(Arena *arena, const Tensor *tensors, size_t count) {
    Tensor *copies = arena_copy(arena, tensors, count, sizeof *tensors);
    for (Tensor *copy = copies; copy < copies + count; copy++) {
        copy->buffer = NULL;
        copy->data = copy->kind == TENSOR_SEQUENCE
                         ? tensors_copy(arena, copy->data, (size_t)tensor_count(copy))
                         : arena_copy(arena, copy->data, tensor_size(copy), 1);
    }
    return copies;
}

Tensor tensor_retyped(Arena *arena, const Tensor *tensor, DType dtype) {
    if (tensor->dtype == dtype)
        return *tensor;
    Tensor result = {tensor->kind, dtype, tensor->shape};
    result.data = arena_buffer(arena, tensor_size(&result), 1);
    if (tensor->kind == TENSOR_DENSE)
        convert_elements(dtype, result.data, tensor->dtype, tensor->data, tensor_count(tensor));
    for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
        ((Tensor *)result.data)[i] = tensor_retyped(arena, (const Tensor *)tensor->data + i, dtype);
    return result;
}

static void convert_scaled(Tensor *to, const Tensor *from, double factor) {
    enum { PIECE = 2048 };
    double numbers[PIECE];
    for (int64_t done = 0, count = tensor_count(from); done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        convert_elements(DTYPE_F64, numbers, from->dtype, element_at(from, done), size);
        for (int64_t i = 0; i < size; i++)
            numbers[i] *= factor;
        convert_elements(to->dtype, element_at(to, done), DTYPE_F64, numbers, size);
    }
}

static Tensor recast(Arena *arena, const Tensor *tensor, const Recast *how) {
    Tensor result = *tensor;
    bool is_float = dtype_in(tensor->dtype, FLOATS);
    if (is_float && !dtype_in(tensor->dtype, how->own))
        result.dtype = how->dtype;
    if (tensor->kind == TENSOR_NONE)
        return result;
    if (!dtype_in(tensor->dtype, HOLDABLE))
        fail_as(STATUS_USAGE, "ampc does not compute with %s", dtype_name(tensor->dtype));
    result.data = arena_buffer(arena, tensor_size(&result), 1);
    if (tensor->kind == TENSOR_SEQUENCE)
        for (int64_t i = 0; i < tensor_count(tensor); i++)
            ((Tensor *)result.data)[i] = recast(arena, (const Tensor *)tensor->data + i, how);
    else if (is_float && how->factor != 1)
        convert_scaled(&result, tensor, how->factor);
    else
        convert_elements(result.dtype, result.data, tensor->dtype, tensor->data,
                         tensor_count(tensor));
    return result;
}

ampc_tensors *tensors_recast(const ampc_tensor *tensors, size_t count, Recast how) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    NamedTensors results = {0};
    for (size_t i = 0; i < count; i++) {
        Tensor tensor = tensor_from_caller(scratch, &tensors[i]);
        PUSH(arena, results,
             (NamedTensor){tensors[i].name ? tensors[i].name : "", recast(arena, &tensor, &how)});
    }
    return tensors_for_caller(arena, results);
}
