// The pieces of mixed-precision training that need no model: casts, the finite check, the scaler.
#include "api/train/trainer.h"
#include "runtime/train/vectors.h"

typedef struct {
    DType dtype;  // for floats
    DTypeSet own; // but for these, which keep their type
    double factor;
} Recast;

static void convert_scaled(Tensor *to, const Tensor *from, double factor) {
    enum { PIECE = 2048 };
    double numbers[PIECE];
    for (int64_t done = 0, count = tensor_count(from); done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        convert_elements(DTYPE_F64, numbers, from->dtype,
                         (char *)from->data + (size_t)done * dtype_size(from->dtype), size);
        for (int64_t i = 0; i < size; i++)
            numbers[i] *= factor;
        convert_elements(to->dtype, (char *)to->data + (size_t)done * dtype_size(to->dtype),
                         DTYPE_F64, numbers, size);
    }
}

static Tensor recast(Arena *arena, const Tensor *tensor, const Recast *how) {
    Tensor result = *tensor;
    bool is_float = dtype_in(tensor->dtype, FLOATS);
    if (is_float && !dtype_in(tensor->dtype, how->own))
        result.dtype = how->dtype;
    if (tensor->kind == TENSOR_NONE)
        return result;
    if (!dtype_in(tensor->dtype, RUNNABLE))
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

static ampc_tensors *recast_all(const ampc_tensor *tensors, size_t count, Recast how) {
    if (count > 0)
        REQUIRE(tensors);
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    NamedTensors results = {0};
    for (size_t i = 0; i < count; i++) {
        Tensor tensor = tensor_from_caller(scratch, &tensors[i]);
        PUSH(arena, results,
             (NamedTensor){tensors[i].name ? tensors[i].name : "", recast(arena, &tensor, &how)});
    }
    return tensors_for_caller(arena, results);
}

ampc_status ampc_tensors_cast(const ampc_tensor *tensors, size_t count, ampc_dtype dtype,
                              ampc_tensors **result, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(result);
    if (dtype != AMPC_FP16 && dtype != AMPC_BF16 && dtype != AMPC_FP32)
        fail_as(STATUS_USAGE, "floats are cast to fp16, bf16 or fp32, not %s",
                ampc_dtype_name(dtype));
    *result = recast_all(tensors, count, (Recast){(DType)dtype, 0, 1});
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
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    if (count > 0)
        REQUIRE(tensors);
    REQUIRE(finite);
    *finite = are_all_finite(tensors, count);
    return succeeded(&entry);
}

ampc_status ampc_scaler_new(const ampc_options *options, ampc_scaler **scaler, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, options)))
        return failed(&entry, error);
    REQUIRE(scaler);
    Settings settings = settings_read(scratch_arena(), entry.options);
    Arena *arena = scratch_arena();
    ampc_scaler made = {arena, scaler_new(settings_scale_rule(&settings, &entry.options->policy))};
    *scaler = arena_copy(arena, &made, 1, sizeof made);
    arena_move(arena, NULL);
    return succeeded(&entry);
}

void ampc_scaler_free(ampc_scaler *scaler) {
    if (scaler)
        arena_free(scaler->arena);
}

ampc_status ampc_scaler_scale(const ampc_scaler *scaler, const ampc_tensor *tensors, size_t count,
                              ampc_tensors **result, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(scaler);
    REQUIRE(result);
    *result = recast_all(tensors, count, (Recast){DTYPE_UNKNOWN, FLOATS, scaler->scaler.scale});
    return succeeded(&entry);
}

ampc_status ampc_scaler_unscale(const ampc_scaler *scaler, const ampc_tensor *tensors, size_t count,
                                ampc_tensors **result, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(scaler);
    REQUIRE(result);
    *result = recast_all(tensors, count,
                         (Recast){DTYPE_F32, ONLY(DTYPE_F64), 1.0 / scaler->scaler.scale});
    return succeeded(&entry);
}

void ampc_scaler_adjust(ampc_scaler *scaler, int finite) {
    if (scaler)
        scaler_adjust(&scaler->scaler, finite != 0);
}

double ampc_scaler_value(const ampc_scaler *scaler) {
    return scaler ? scaler->scaler.scale : 1;
}

int64_t ampc_scaler_good_steps(const ampc_scaler *scaler) {
    return scaler ? scaler->scaler.good_steps : 0;
}

int ampc_scaler_overflowed(const ampc_scaler *scaler) {
    return scaler && scaler->scaler.overflowed;
}
