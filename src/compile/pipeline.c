#include "compile/pipeline.h"

#include "compile/model.h"
#include "ir/clone.h"
#include "ir/low_rank.h"
#include "ir/verify.h"
#include "ops/constant.h"
#include "passes/passes.h"
#include "runtime/isa.h"

Model *model_working_copy(Arena *arena, const Model *model) {
    Model *copy = model_clone(arena, model);
    if (pass_inline(copy)) {
        pass_infer(copy);
        model_verify(copy, "inlining");
    }
    compute_low_rank_sums(copy);
    return copy;
}

// A run's own seed would not do, as casts shift the numbers that each node gets from it.
static void fix_seeds(Model *model) {
    int64_t seed = 0;
    FOR_ALL_NODES(node, model->graph)
        if (op_has(node, OP_RANDOM) && !attr_find(node, "seed"))
            attr_set_int(node, "seed", ++seed);
}

// Left to itself it never takes fp16, whose activations could then overflow.
static bool multiplies_halves(const Model *model, Arithmetic arithmetic) {
    DTypeSet halves = model_dtypes(model) & HALVES;
    if (arithmetic == ARITHMETIC_AUTO)
        return halves == ONLY(DTYPE_BF16) && isa_has_fast_bf16();
    return halves && arithmetic == ARITHMETIC_HALF;
}

// Where fp16 tensors are stored, a chain would hide from the guard which of them overflows.
static Fusions inference_fusions(const Model *model, bool is_half) {
    if (!is_half)
        return FUSE_EXPANSIONS;
    return dtype_in(DTYPE_F16, model_dtypes(model)) ? FUSE_EPILOGUES : FUSE_CHAINS;
}

// The list of passes. `training` is null for inference.
static void run_passes(Model *model, PipelineOptions options, TrainingDraft *training) {
    void (*fold)(Model *) = options.is_watched ? pass_fold_weights : pass_fold;
    pass_freeze_defaults(model);
    pass_raise_to_newest(model);
    if (options.is_watched)
        fix_seeds(model);
    if (training)
        pass_add_loss(training);
    pass_expand(model);
    bool is_half = !options.strict && multiplies_halves(model, options.arithmetic);
    if (!options.strict)
        pass_absorb_transposes(model);
    fold(model);
    if (!options.strict)
        pass_fuse(model, training ? FUSE_BIASES : inference_fusions(model, is_half));
    if (training) {
        pass_select_early(model);
        pass_differentiate(training);
    }
    pass_lower_types(model,
                     options.strict        ? HALVES_ROUNDED
                     : training || is_half ? HALVES_STORED
                                           : HALVES_WIDENED,
                     is_half, !training);
    if (!options.strict && !training)
        pass_collapse_sizes(model);
    fold(model);
    if (options.last_position)
        pass_keep_last_position(model, *options.last_position);
    if (options.strict)
        return;
    pass_skip_code_rounding(model);
    if (training) {
        pass_fuse_sums(model);
        return;
    }
    pass_merge_duplicates(model);
    pass_expose_caches(model);
}

Model *pipeline_run(Arena *arena, const Model *source, PipelineOptions options) {
    Model *model = model_working_copy(arena, source);
    run_passes(model, options, NULL);
    return model;
}

// ---- Training

// Each executor would make its own copy of a constant that is to be rounded or aligned.
static void share_frozen_weights(Model *model, FrozenWeights *frozen) {
    for (size_t i = 0; i < model->graph->initializers.count; i++) {
        Value *value = model->graph->initializers.items[i];
        const Literal *literal = constant_of(value);
        if (!literal || !literal->file || literal->count < LARGE_CONSTANT ||
            !dtype_in(literal->dtype, MIXED_FLOATS) ||
            (literal->held_as == literal->dtype && !value_is_multiplied(value)))
            continue;
        const char *key =
            arena_format(frozen->arena, "%p %zu %d", (const void *)literal->bytes.data,
                         literal->bytes.size, literal->dtype);
        if (!map_get(&frozen->elements, key))
            map_put(frozen->arena, &frozen->elements, key,
                    (void *)literal_elements(frozen->arena, literal));
        Literal *shared = arena_copy(model->arena, literal, 1, sizeof *literal);
        shared->held_as = literal->dtype;
        shared->bytes = (Bytes){map_get(&frozen->elements, key), literal_size(literal)};
        shared->file = NULL;
        value->initializer = shared;
    }
}

static void build_graph(TrainingDraft *draft, Arithmetic arithmetic, FrozenWeights *frozen) {
    Model *model = draft_model(draft);
    run_passes(model, (PipelineOptions){.arithmetic = arithmetic}, draft);
    share_frozen_weights(model, frozen);
    draft_finish(draft);
}

const TrainingGraph *pipeline_step(Arena *arena, const Model *model, const Training *training,
                                   const TrainingRequest *request, FrozenWeights *frozen) {
    Training *copy = arena_copy(arena, training, 1, sizeof *training);
    memset(&copy->notes, 0, sizeof copy->notes);
    build_graph(draft_new(arena, model, copy, request, true), request->arithmetic, frozen);
    return &copy->step;
}

const Training *pipeline_train(Arena *arena, Model *model, const TrainingRequest *request,
                               FrozenWeights *frozen) {
    Training *training = training_new(arena, model, request);
    build_graph(draft_new(arena, model, training, request, true), request->arithmetic, frozen);
    build_graph(draft_new(arena, model, training, request, false), request->arithmetic, frozen);
    return training;
}
