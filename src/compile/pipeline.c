#include "compile/pipeline.h"

#include "ir/clone.h"
#include "ir/schema.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "runtime/backend.h"

Model *model_working_copy(Arena *arena, const Model *model) {
    Model *copy = model_clone(arena, model);
    if (pass_inline(copy)) {
        pass_infer(copy);
        model_verify(copy, "inlining");
    }
    return copy;
}

// A run's own seed would not do, as casts shift the numbers that each node gets from it.
static void fix_seeds(Model *model) {
    int64_t seed = 0;
    FOR_ALL_NODES(node, model->graph)
        if (op_has(node, OP_RANDOM) && !attr_find(node, "seed"))
            attr_set_int(node, "seed", ++seed);
}

Model *pipeline_run(Arena *arena, const Model *source, PipelineOptions options) {
    void (*fold)(Model *) = options.is_watched ? pass_fold_weights : pass_fold;
    Model *model = model_working_copy(arena, source);
    pass_freeze_defaults(model);
    pass_raise_opset(model, schema_newest_opset(""));
    if (options.is_watched)
        fix_seeds(model);
    fold(model);
    pass_widen(model, options.strict, backend_half_weights);
    fold(model);
    if (!options.strict)
        pass_fuse(model);
    return model;
}
