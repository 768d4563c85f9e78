#include "check/comparison.h"

#include <math.h>

#include "compile/pipeline.h"
#include "ir/clone.h"
#include "ops/quantize/groups.h"
#include "passes/passes.h"

// Every node of the file gets the name by which a rule would know it, before raising the opset
// renames outputs. The nodes without one are then ampc's own.
const Model *model_to_compare(Arena *arena, const Model *source) {
    Model *model = model_working_copy(arena, source);
    FOR_ALL_NODES(node, model->graph)
        node->name = node_label(node);
    pass_freeze_defaults(model);
    pass_raise_to_newest(model);
    pass_expand(model);
    return model_clone(arena, model);
}

static void require_like(const Value *value, const Declaration *namesake, const char *noun,
                         const char *owner) {
    if (!namesake)
        fail("%s '%s' is not in %s, so the models cannot be compared", noun, value->name, owner);
    Type a = value->type, b = namesake->value->type;
    if (a.container != b.container ||
        (a.dtype != b.dtype && !(dtype_in(a.dtype, FLOATS) && dtype_in(b.dtype, FLOATS))))
        fail("%s '%s' has another type in %s", noun, value->name, owner);
}

static void require_one_interface(const EvalSet *set, const StrictModel *strict) {
    const Graph *original = set->reference.source->graph, *mixed = strict->source->graph;
    for (size_t i = 0; i < mixed->inputs.count; i++) {
        const Value *input = mixed->inputs.items[i].value;
        if (!input->initializer)
            require_like(input, map_get(&set->signature.wanted.inputs, input->name), "input",
                         "the original");
    }
    for (size_t i = 0; i < original->results->input_count; i++) {
        const Value *output = original->outputs[i].value;
        require_like(output, map_get(&strict->outputs, output->name), "the original's output",
                     "this model");
    }
}

static Accuracy *whole(void *accuracy, size_t sample) {
    (void)sample;
    return accuracy;
}

static Accuracy measured(Arena *arena, const EvalSet *set, const StrictModel *mixed,
                         bool with_ranges) {
    Accuracy accuracy = accuracy_new(arena, set);
    eval_set_measure(set, mixed, with_ranges, whole, &accuracy);
    accuracy_conclude(&accuracy, set->reference.source->graph);
    return accuracy;
}

static bool has_quantizer(const Model *model) {
    FOR_ALL_NODES(node, model->graph)
        if (is_quantizer(node))
            return true;
    return false;
}

// The least rounding tips some elements over a quantiser's step, which is far coarser than half is.
// So the mixed model gets the original's levels wherever it agrees on what they are made from.
static void leave_out_steps(Arena *arena, Comparison *comparison, const StrictModel *mixed) {
    EvalSet *guided = arena_copy(arena, comparison->set, 1, sizeof *guided);
    guided->follows_quantizers = true;
    Matching matching = match_models(arena, guided->reference.source, mixed->source);
    FOR_ALL_NODES(node, mixed->source->graph) // whose decisions are found as a clone's are
        node->provenance.source = matching.nodes[node->id];
    double with_steps = comparison->accuracy.worst.error;
    comparison->set = guided;
    comparison->accuracy = measured(arena, guided, mixed, false);
    if (comparison->accuracy.worst.error < with_steps)
        comparison->error_with_steps = with_steps;
}

Comparison comparison_new(Arena *arena, const ampc_model *original, const ampc_model *mixed,
                          const char *path, const ampc_options *options) {
    note_later_opset(original->ir, options);
    Subject subject;
    subject_open_text(&subject, original->path);
    StrictModel reference = strict_model_new(arena, model_to_compare(arena, original->ir));
    subject_close(&subject);
    subject_open_text(&subject, mixed->path);
    StrictModel strict = strict_model_new(arena, model_to_compare(arena, mixed->ir));
    subject_close(&subject);

    DType half = dtype_in(DTYPE_BF16, model_dtypes(strict.source)) ? DTYPE_BF16 : DTYPE_F16;
    const EvalSet *set = eval_set_new(arena, reference, path, half, options);
    subject_open_text(&subject, mixed->path);
    require_one_interface(set, &strict);
    subject_close(&subject);

    Comparison comparison = {set, strict, half, measured(arena, set, &strict, true),
                             .error_with_steps = NAN};
    if (score_ratio(comparison.accuracy.worst) > 1 && has_quantizer(reference.prepared))
        leave_out_steps(arena, &comparison, &strict);
    comparison.trace = trace_new(arena, comparison.set, &strict, comparison.accuracy.worst_sample);
    return comparison;
}
