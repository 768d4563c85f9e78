// The loss scaler, for a loop that the caller writes.
#include "api/api.h"
#include "train/trainer.h"

ampc_status ampc_scaler_new(const ampc_options *options, ampc_scaler **scaler, ampc_error *error) {
    ENTER(options);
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
    ENTER(NULL);
    REQUIRE(scaler);
    REQUIRE_LIST(tensors, count);
    REQUIRE(result);
    *result = tensors_recast(tensors, count, (Recast){DTYPE_UNKNOWN, FLOATS, scaler->scaler.scale});
    return succeeded(&entry);
}

ampc_status ampc_scaler_unscale(const ampc_scaler *scaler, const ampc_tensor *tensors, size_t count,
                                ampc_tensors **result, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(scaler);
    REQUIRE_LIST(tensors, count);
    REQUIRE(result);
    *result = tensors_recast(tensors, count,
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
