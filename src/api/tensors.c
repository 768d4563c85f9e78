#include "compile/tensors.h"
#include "api/api.h"
#include "ops/heap.h"
#include "runtime/optim/vectors.h"

const char *ampc_dtype_name(ampc_dtype dtype) {
    return dtype_name((unsigned)dtype < DTYPE_COUNT ? (DType)dtype : DTYPE_UNKNOWN);
}

size_t ampc_dtype_size(ampc_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_bits((DType)dtype) / 8 : 0;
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

void ampc_tensors_drop(ampc_tensors *tensors, size_t i) {
    if (i >= ampc_tensors_count(tensors))
        return;
    Tensor *tensor = &tensors->tensors.items[i].tensor;
    tensor_release(tensor);
    *tensor = (Tensor){TENSOR_NONE, tensor->dtype};
    ampc_tensor *item = (ampc_tensor *)&tensors->items[i];
    *item = (ampc_tensor){item->name, item->dtype, .kind = AMPC_NONE};
}

ampc_status ampc_tensors_cast(const ampc_tensor *tensors, size_t count, ampc_dtype dtype,
                              ampc_tensors **result, ampc_error *error) {
    ENTER(NULL);
    REQUIRE_LIST(tensors, count);
    REQUIRE(result);
    if (dtype != AMPC_FP16 && dtype != AMPC_BF16 && dtype != AMPC_FP32)
        fail_as(STATUS_USAGE, "floats are cast to fp16, bf16 or fp32, not %s",
                ampc_dtype_name(dtype));
    *result = tensors_recast(tensors, count, (Recast){(DType)dtype, 0, 1});
    return succeeded(&entry);
}

static bool are_all_finite(const ampc_tensor *tensors, size_t count) {
    Arena *scratch = scratch_arena();
    for (size_t i = 0; i < count; i++) {
        Tensor tensor = tensor_from_caller(scratch, &tensors[i]);
        if (tensor_finiteness(&tensor) != ALL_FINITE)
            return false;
    }
    return true;
}

ampc_status ampc_tensors_all_finite(const ampc_tensor *tensors, size_t count, int *finite,
                                    ampc_error *error) {
    ENTER(NULL);
    REQUIRE_LIST(tensors, count);
    REQUIRE(finite);
    *finite = are_all_finite(tensors, count);
    return succeeded(&entry);
}
