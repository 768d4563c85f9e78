#include "handles.h"

#include "passes/passes.h"

ampc_model *model_for(Arena *arena, const char *source) {
    ampc_model *model = model_handle_new("test.onnx");
    Model *ir = parse(model->arena, source);
    pass_infer(ir);
    model->ir = ir;
    model_hold(arena, model_for_caller(model));
    ampc_model_free(model);
    return model;
}

static void free_session(void *session) {
    ampc_session_free(session);
}

ampc_session *session_for(Arena *arena, const char *source, const ampc_options *options) {
    Arena *brief = scratch_arena(); // the session keeps the model alive
    ampc_session *session = NULL;
    ampc_error error;
    ASSERT_OK(ampc_session_new(model_for(brief, source), options, &session, &error));
    arena_free(brief);
    arena_defer(arena, free_session, session);
    return session;
}

static void free_options(void *options) {
    ampc_options_free(options);
}

ampc_options *options_for(Arena *arena, const char *key, const char *value) {
    ampc_options *options = NULL;
    ampc_error error;
    ASSERT_OK(ampc_options_new(&options, &error));
    arena_defer(arena, free_options, options);
    if (key)
        ASSERT_OK(ampc_options_set(options, key, value, &error));
    return options;
}

static void free_tensors(void *tensors) {
    ampc_tensors_free(tensors);
}

void own_tensors(Arena *arena, ampc_tensors *tensors) {
    arena_defer(arena, free_tensors, tensors);
}
