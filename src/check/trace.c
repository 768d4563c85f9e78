#include "check/trace.h"

#include <math.h>

#include "check/recording.h"

typedef struct {
    Trace trace;
    const Recording *recording;
    const Node **sources;   // of the mixed model, by id
    const Node **originals; // as prepared, by id; null if folded or dead
    size_t order;
} Tracer;

static const Node **nodes_by_id(Arena *arena, const Model *model) {
    const Node **nodes = NEW_ARRAY(arena, const Node *, model->node_count);
    FOR_ALL_NODES(node, model->graph)
        nodes[node->id] = node;
    return nodes;
}

static void compare_with_exact(TensorTrace *trace, DType dtype, const float *result,
                               const float *exact, int64_t count) {
    float normal = dtype_in(dtype, HALVES) ? half_limits(dtype).smallest_normal : 0;
    TensorTrace sums = *trace;
    for (int64_t i = 0; i < count; i++) {
        if (both_are_masked(result[i], exact[i]))
            continue;
        float size = fabsf(exact[i]);
        difference_add(&sums.made, result[i], exact[i]);
        if (!isfinite(size))
            continue;
        sums.peak = MAX(sums.peak, size);
        sums.overflowed += !isfinite(result[i]);
        sums.flushed += size > 0 && size < normal && result[i] == 0;
        sums.subnormal += size > 0 && size < normal && result[i] != exact[i];
    }
    *trace = sums;
}

// `computed` is the value's tensor, or the fp32 that is about to be rounded to it.
static void observe(Tracer *tracer, const Value *value, const Tensor *computed,
                    const Tensor *exact) {
    if (computed->kind != TENSOR_DENSE)
        return;
    if (!exact || exact->kind != TENSOR_DENSE || tensor_count(exact) != tensor_count(computed))
        exact = computed;
    Arena *scratch = scratch_arena();
    Tensor rounded = tensor_retyped(scratch, computed, value->type.dtype);
    const float *result = tensor_retyped(scratch, &rounded, DTYPE_F32).data;
    const float *wanted = tensor_retyped(scratch, exact, DTYPE_F32).data;
    int64_t count = tensor_count(computed);
    TensorTrace *trace = &tracer->trace.tensors[value->id];
    if (!trace->order)
        trace->order = ++tracer->order;
    trace->total.is_exact = trace->inherited.is_exact = !dtype_in(value->type.dtype, FLOATS);
    compare_with_exact(trace, value->type.dtype, result, wanted, count);
    const Value *original = tracer->trace.matching.values[value->id];
    size_t run = trace->runs++;
    trace->has_reference |=
        recording_compare(tracer->recording, original, run, result, count, &trace->total);
    recording_compare(tracer->recording, original, run, wanted, count, &trace->inherited);
    arena_free(scratch);
}

// A cast's own error is all that lies between its input and its result.
static const Tensor *exact_of_cast(const Node *node, const Tensor *tensors) {
    const Value *input = node_input(node, 0);
    bool rounds = op_has(node, OP_CONVERTS) && dtype_in(node->outputs[0]->type.dtype, FLOATS);
    return rounds && tensors[input->id].data ? &tensors[input->id] : NULL;
}

static void watch(void *context, const Node *node, const Tensor *tensors) {
    Tracer *tracer = context;
    const Node *source =
        node->id < tracer->trace.mixed->node_count ? tracer->sources[node->id] : NULL;
    if (!source)
        return;
    Arena *scratch = scratch_arena();
    const Node *matched = tracer->trace.matching.nodes[node->id];
    const Value *result = node_output(source, 0);
    bool is_rescaled = result && !tracer->trace.matching.values[result->id];
    const Node *original = matched && !is_rescaled ? tracer->originals[matched->id] : NULL;
    ConstantChange change = {0};
    const Tensor *exact = exact_of_cast(node, tensors);
    if (!exact && original)
        exact = exact_results(scratch, original, node, tensors, &change);
    for (size_t i = 0; i < source->output_count; i++) {
        if (!source->outputs[i] || !node_output(node, i))
            continue;
        observe(tracer, source->outputs[i], &tensors[node->outputs[i]->id],
                exact ? &exact[i] : NULL);
        tracer->trace.tensors[source->outputs[i]->id].constant = change;
    }
    arena_free(scratch);
}

static void observe_inputs(Arena *arena, Tracer *tracer, NamedTensors inputs) {
    const Graph *graph = tracer->trace.mixed->graph;
    Map given = tensors_by_name(arena, inputs);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (map_get(&given, input->name))
            observe(tracer, input, map_get(&given, input->name), NULL);
    }
}

static double *tolerances_by_output(Arena *arena, const EvalSet *set, const StrictModel *mixed) {
    const Graph *graph = mixed->source->graph;
    double *tolerances = NEW_ARRAY(arena, double, graph->results->input_count);
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Declaration *own = map_get(&set->reference.outputs, graph->outputs[i].value->name);
        tolerances[i] = own ? set->tolerances.of[own - set->reference.source->graph->outputs] : 0;
    }
    return tolerances;
}

Trace trace_new(Arena *arena, const EvalSet *set, const StrictModel *mixed, size_t sample) {
    Arena *scratch = scratch_arena();
    const StrictModel *reference = &set->reference;
    Progress progress = set->options->progress;
    progress_begin(&progress, "tracing the error", 2);
    Example example = eval_set_load(scratch, set, sample, false);
    Tracer tracer = {
        .trace = {mixed->source, match_models(arena, reference->source, mixed->source),
                  NEW_ARRAY(arena, TensorTrace, mixed->source->value_count),
                  tolerances_by_output(arena, set, mixed)},
        .recording = recording_new(scratch, reference, example.inputs),
        .sources = nodes_by_id(scratch, mixed->source),
        .originals = nodes_by_id(scratch, reference->prepared),
    };
    progress_advance(&progress, 1);
    observe_inputs(scratch, &tracer, example.inputs);
    Outcome outcome =
        example_try(scratch, set, &example, mixed, &(Watcher){watch, &tracer}).outcome;
    if (outcome.failure)
        tracer.trace.failure = arena_format(arena, "%s", outcome.failure);
    progress_advance(&progress, 1);
    arena_free(scratch);
    return tracer.trace;
}
