// Checking all of a job's paths before it starts. Each function that saves checks its own again.
#include "api/api.h"
#include "base/output_file.h"
#include "compile/convert.h"
#include "data/claim.h"
#include "onnx/onnx.h"
#include "train/trainer.h"

static void claim_path(Claims *claims, const Model *model, const ampc_options *options,
                       const ampc_path *use, bool must_try) {
    const char *written[2] = {0};
    switch (use->kind) {
    case AMPC_PATH_SAMPLES:
        data_claim_inputs(claims, arena_format(claims->arena, "is the input of %s", use->name),
                          use->path, model->graph);
        break;
    case AMPC_PATH_MODEL:
        written[0] = use->path;
        written[1] = onnx_claim_outputs(claims, use->name, use->path, options->external_data,
                                        model->data_files.count > 0)
                         .data;
        break;
    case AMPC_PATH_OUTPUTS: // whose folder may be yet to make
        data_claim_outputs(claims, use->name, use->path, model->graph);
        break;
    case AMPC_PATH_FILE:
        written[0] = use->path;
        claim_output(claims, ROLE_OTHER, use->name, use->path);
        break;
    default:
        fail_as(STATUS_USAGE, "there is no kind of path number %d", (int)use->kind);
    }
    for (size_t i = 0; must_try && i < COUNT_OF(written) && written[i]; i++)
        output_path_try(written[i]);
}

ampc_status ampc_model_check_paths(const ampc_model *model, const ampc_options *options,
                                   const ampc_path *paths, size_t count, ampc_error *error) {
    ENTER(options);
    REQUIRE(model);
    REQUIRE_LIST(paths, count);
    Claims claims = {scratch_arena(), &model->files};
    conversion_claim_inputs(&claims, model->ir, entry.options);
    data_claim_inputs(&claims, "is the input of --input", entry.options->measure.input,
                      model->ir->graph);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(paths[i].name);
        if (paths[i].path)
            claim_path(&claims, model->ir, entry.options, &paths[i],
                       entry.options->training.rank == 0);
    }
    Settings settings = settings_read(claims.arena, entry.options);
    training_claim_files(&claims, &settings);
    return succeeded(&entry);
}
