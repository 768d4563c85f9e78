// Where a model's files go, and which of the input's they may replace.
#include <sys/stat.h>

#include "base/output_file.h"
#include "onnx/onnx.h"

void onnx_claim_inputs(Claims *claims, const Model *model) {
    Arena *scratch = scratch_arena();
    claim_input(claims, ROLE_MODEL, "is the input model", model->file->path);
    const char *clause = arena_format(scratch, "holds the weights of %s", model->file->path);
    for (size_t i = 0; i < model->data_files.count; i++)
        claim_input(claims, ROLE_WEIGHTS, clause, model->data_files.items[i]->path);
    arena_free(scratch);
}

static void check_data_name(const char *name) {
    if (!*name || strchr(name, '/') || strchr(name, '\\') || same(name, ".") || same(name, ".."))
        fail_as(STATUS_USAGE,
                "the data file goes beside the model, so '%s' must be a plain file name", name);
}

static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

static const char *destination(Arena *arena, const char *path) {
    return path_absolute(arena, output_path_target(arena, path));
}

// A reader looks for the data beside the path that it was given. If the model is a link into
// another folder, that may be either of two, and neither may show it stale weights.
static void place_data(Arena *arena, ModelPaths *paths, const char *path, const char *target) {
    const char *near = arena_format(arena, "%s%s", path_folder(arena, path), paths->data_name);
    const char *far = arena_format(arena, "%s%s", path_folder(arena, target), paths->data_name);
    paths->data = near;
    if (same(destination(arena, near), destination(arena, far)))
        return;
    if (exists(near) && exists(far))
        fail("cannot write %s: it is a link to %s, so its data file could be %s or %s; remove one",
             path, target, near, far);
    if (exists(near))
        return;
    // Following relative links has only added to the folder, and an absolute one has replaced it.
    const char *folder = path_folder(arena, path);
    bool is_relative = strncmp(far, folder, strlen(folder)) == 0;
    *paths = (ModelPaths){paths->data_name, far, near, is_relative ? far + strlen(folder) : far};
}

ModelPaths onnx_claim_outputs(Claims *claims, const char *name, const char *path,
                              const char *data_name, bool has_data) {
    if (data_name)
        check_data_name(data_name);
    bool replaces_model = claim_output(claims, ROLE_MODEL, name, path);
    if ((!data_name && !has_data) || output_path_is_direct(path))
        return (ModelPaths){0};
    // By the target's name, so that two models that one link has led to never share their data.
    Arena *arena = claims->arena;
    const char *target = output_path_target(arena, path);
    ModelPaths paths = {data_name ? data_name
                                  : arena_format(arena, "%s.data", path_basename(target))};
    place_data(arena, &paths, path, target);
    claim_output(claims, replaces_model ? ROLE_WEIGHTS : ROLE_OTHER, "the data file", paths.data);
    claim_output(claims, ROLE_OTHER, "the data file", paths.data_link);
    return paths;
}
