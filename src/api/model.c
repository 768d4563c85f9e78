#include "api/api.h"
#include "ir/clone.h"
#include "ir/verify.h"
#include "onnx/onnx.h"
#include "passes/passes.h"

ampc_model *model_handle_new(const char *path) {
    Arena *arena = scratch_arena();
    ampc_model *model = NEW(arena, ampc_model);
    model->arena = arena;
    model->path = arena_format(arena, "%s", path);
    atomic_init(&model->holders, 1);
    return model;
}

ampc_status ampc_model_load(const char *path, ampc_model **model, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(path);
    REQUIRE(model);
    ampc_model *loaded = model_handle_new(path);
    Model *ir = onnx_read(loaded->arena, path);
    Subject subject;
    subject_open_text(&subject, path);
    pass_infer(ir);
    loaded->ir = ir;
    arena_move(loaded->arena, NULL);
    *model = loaded;
    return succeeded(&entry);
}

void ampc_model_free(ampc_model *model) {
    if (model && atomic_fetch_sub(&model->holders, 1) == 1)
        arena_free(model->arena);
}

static void release(void *model) {
    ampc_model_free(model);
}

void model_hold(Arena *arena, const ampc_model *model) {
    ampc_model *held = (ampc_model *)model;
    atomic_fetch_add(&held->holders, 1);
    arena_defer(arena, release, held);
}

Model *model_working_copy(Arena *arena, const ampc_model *model) {
    Model *copy = model_clone(arena, model->ir);
    if (pass_inline(copy)) {
        pass_infer(copy);
        model_verify(copy, "inlining");
    }
    return copy;
}

ampc_status ampc_model_save(const ampc_model *model, const char *path, const ampc_options *options,
                            uint64_t *size, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, options)))
        return failed(&entry, error);
    REQUIRE(model);
    REQUIRE(path);
    Progress progress = entry.options->progress;
    Written written =
        onnx_write(scratch_arena(), model->ir, path, entry.options->external_data, &progress);
    if (written.data_path && !entry.options->external_data)
        send_note(entry.options, "the weights are in %s; keep it beside the model",
                  written.data_path);
    if (size)
        *size = written.size;
    return succeeded(&entry);
}
