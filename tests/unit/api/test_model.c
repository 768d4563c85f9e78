// Models in memory, and their ports.
#include "handles.h"

static const char LAYER[] =
    "ir 3 opset 8 graph (x: fp32[batch,32], w: fp32[32,64]) { w: fp32[32,64] = {0.5, -0.25}"
    "  y = MatMul(x, w)  return y: fp32[batch,64] }";

static Bytes saved(Arena *arena, const ampc_model *model) {
    void *bytes = NULL;
    size_t size = 0;
    ampc_error error;
    ASSERT_OK(ampc_model_save_bytes(model, NULL, &bytes, &size, &error));
    arena_defer(arena, ampc_bytes_free, bytes);
    return (Bytes){bytes, size};
}

static float first_output(ampc_session *session) {
    float x[32] = {2}, y[64];
    ampc_tensor input = {"x", AMPC_FP32, 2, (int64_t[]){1, 32}, x};
    ampc_error error;
    ASSERT_OK(ampc_session_run_with(session, &input, 1, &(ampc_buffer){"y", y, sizeof y}, 1, NULL,
                                    NULL, &error));
    return y[0];
}

TEST(model, tells_its_ports_but_not_its_listed_weights) {
    const ampc_model *model = model_for(arena, LAYER);
    const ampc_port *x = ampc_model_input(model, 0), *y = ampc_model_output(model, 0);
    cr_assert(same(x->name, "x") && x->rank == 2 && same(x->symbols[0], "batch") && !x->may_omit);
    cr_assert(same(y->name, "y") && y->dims[1] == 64 && ampc_dtype_size(y->dtype) == 4);
    cr_assert_eq(ampc_dtype_size((ampc_dtype)DTYPE_I4), 0);
    cr_assert(!ampc_model_input(model, 1) && !ampc_model_output(model, 1) &&
              !ampc_model_input(NULL, 0));
    ampc_model *mixed = NULL;
    ampc_error error;
    ASSERT_OK(ampc_model_convert(model, options_for(arena, "half-outputs", "y"), &mixed, &error));
    cr_assert_eq(ampc_model_output(mixed, 0)->dtype, AMPC_FP16);
    ampc_model_free(mixed);
}

TEST(model, is_converted_from_bytes_to_bytes) {
    Bytes original = saved(arena, model_for(arena, LAYER));
    ampc_model *model = NULL, *mixed = NULL, *reloaded = NULL;
    ampc_error error;
    ASSERT_OK(ampc_model_load_bytes(original.data, original.size, NULL, NULL, &model, &error));
    memset((void *)original.data, 0xff, original.size); // they were copied
    ASSERT_OK(ampc_model_convert(model, NULL, &mixed, &error));
    Bytes converted = saved(arena, mixed);
    cr_assert_lt(converted.size, original.size * 2 / 3);
    ASSERT_OK(ampc_model_load_bytes(converted.data, converted.size, NULL, NULL, &reloaded, &error));
    ampc_session *session = NULL;
    ASSERT_OK(ampc_session_new(reloaded, NULL, &session, &error));
    cr_assert_eq(first_output(session), 1);
    ampc_session_free(session);
    ampc_model_free(model);
    ampc_model_free(mixed);
    ampc_model_free(reloaded);
}

static void count_release(void *releases) {
    ++*(int *)releases;
}

TEST(model, borrows_bytes_until_its_last_holder_ends) {
    Bytes bytes = saved(arena, model_for(arena, LAYER));
    int releases = 0;
    ampc_model *model = NULL;
    ampc_session *session = NULL;
    ampc_error error;
    ASSERT_REFUSED(AMPC_INVALID, "the model in memory: ",
                   ampc_model_load_bytes(bytes.data, bytes.size / 2, count_release, &releases,
                                         &model, &error));
    ASSERT_REFUSED(AMPC_INVALID, "empty",
                   ampc_model_load_bytes(bytes.data, 0, NULL, NULL, &model, &error));
    ASSERT_REFUSED(AMPC_USAGE, "'bytes' is null",
                   ampc_model_load_bytes(NULL, 9, NULL, NULL, &model, &error));
    ASSERT_OK(
        ampc_model_load_bytes(bytes.data, bytes.size, count_release, &releases, &model, &error));
    ASSERT_OK(ampc_session_new(model, NULL, &session, &error));
    ampc_model_free(model);
    cr_assert(first_output(session) == 1 && releases == 0);
    ampc_session_free(session);
    cr_assert_eq(releases, 1);
}
