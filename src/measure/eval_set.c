#include "measure/eval_set.h"

#include <math.h>

#include "measure/noise.h"
#include "runtime/optim/vectors.h"

enum { KEPT_SAMPLES = 8, LARGEST_KEPT = 8 << 20 };

EvalSet *eval_set_of(Arena *arena, StrictModel reference, Example *examples, size_t count,
                     DType half, const ampc_options *options) {
    EvalSet *set = NEW(arena, EvalSet);
    *set = (EvalSet){arena,
                     options,
                     reference,
                     ranges_new(arena, reference.source),
                     tolerances_for(arena, reference.source->graph, half, options),
                     .count = count,
                     .kept = examples,
                     .most_kept = count};
    return set;
}

EvalSet *eval_set_new(Arena *arena, StrictModel reference, const char *path, DType half,
                      const ampc_options *options) {
    EvalSet *set = eval_set_of(arena, reference, NEW_ARRAY(arena, Example, KEPT_SAMPLES),
                               KEPT_SAMPLES, half, options);
    const Model *prepared = reference.prepared;
    set->signature = signature_new(arena, reference.source->graph, prepared->graph, options);
    set->samples = sample_set_open(arena, &set->signature, "the model", path);
    set->count = sample_set_count(set->samples);
    set->is_synthetic = set->count == 0;
    if (set->is_synthetic) {
        set->synthetic = synthetic_inputs(arena, prepared->graph, options);
        set->count = 1;
    }
    return set;
}

const char *eval_set_sample_name(Arena *arena, const EvalSet *set, size_t i) {
    return set->is_synthetic ? "the synthetic sample" : sample_set_name(arena, set->samples, i);
}

static size_t output_count(const EvalSet *set) {
    return set->reference.source->graph->results->input_count;
}

static NamedTensors checked_inputs(Arena *arena, const EvalSet *set, NamedTensors given) {
    const Graph *graph = set->reference.prepared->graph;
    BoundInputs bound =
        bind_inputs(arena, &set->signature, tensors_described(arena, given), given.count, NULL);
    NamedTensors inputs = {0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        PUSH(arena, inputs, (NamedTensor){graph->inputs.items[i].value->name, bound.tensors[i]});
    return inputs;
}

static void note_first_nan(void *context, const Node *node, const Tensor *tensors) {
    const Node **first = (const Node **)context;
    for (size_t i = 0; !*first && i < node->output_count; i++)
        if (node->outputs[i] && tensor_finiteness(&tensors[node->outputs[i]->id]) == HAS_NAN)
            *first = node;
}

// The inputs on which a node depends. Nodes are in order, so one walk back finds them.
static const char *inputs_behind(Arena *arena, const Model *model, const Node *node) {
    bool *is_needed = NEW_ARRAY(arena, bool, model->value_count);
    const Node *last = node_ancestor_in(node, model->graph);
    for (const Node *each = last; each; each = each->previous) {
        bool matters = each == last;
        for (size_t i = 0; i < each->output_count; i++)
            matters |= each->outputs[i] && is_needed[each->outputs[i]->id];
        for (const Node *inner = each; matters && inner && inner != each->next;
             inner = node_after(inner, model->graph))
            for (size_t i = 0; i < inner->input_count; i++)
                if (node_input(inner, i))
                    is_needed[node_input(inner, i)->id] = true;
    }
    Text names = text_new(arena);
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.items[i].value;
        if (is_needed[input->id])
            text_add(&names, "%s'%s'", names.length ? " and " : ", from input ", input->name);
    }
    return names.chars;
}

static _Noreturn void fail_nan(Arena *arena, const EvalSet *set, NamedTensors inputs,
                               const char *output) {
    for (size_t i = 0; i < inputs.count; i++)
        if (tensor_finiteness(&inputs.items[i].tensor) != ALL_FINITE)
            fail("input '%s' holds NaN or infinity, so output '%s' is NaN in fp32 already",
                 inputs.items[i].name, output);
    const Node *first = NULL;
    strict_model_run(arena, &set->reference, inputs, &(Watcher){note_first_nan, (void *)&first});
    if (!first)
        fail("output '%s' is NaN in fp32 already", output);
    fail("output '%s' is NaN in fp32 already; the first is made by node '%s' (%s)%s", output,
         node_label(first), first->op_type, inputs_behind(arena, set->reference.prepared, first));
}

static void keep(const EvalSet *set, Example *kept, const Example *example) {
    size_t outputs = output_count(set), size = 0;
    for (size_t i = 0; i < outputs; i++)
        size += tensor_size(&example->reference.outputs[i]);
    for (size_t i = 0; i < example->inputs.count; i++)
        size += tensor_size(&example->inputs.items[i].tensor);
    if (size > LARGEST_KEPT)
        return;
    for (size_t i = 0; i < example->inputs.count; i++) {
        const NamedTensor *input = &example->inputs.items[i];
        PUSH(set->arena, kept->inputs,
             (NamedTensor){input->name, *tensors_copy(set->arena, &input->tensor, 1)});
    }
    kept->reference = example->reference;
    kept->reference.inputs = NULL;
    kept->reference.outputs = tensors_copy(set->arena, example->reference.outputs, outputs);
}

Example eval_set_load(Arena *arena, const EvalSet *set, size_t i, bool with_ranges) {
    Example *kept = i < set->most_kept && !set->follows_quantizers ? &set->kept[i] : NULL;
    if (kept && kept->reference.outputs && !with_ranges)
        return *kept;
    NamedTensors given = set->is_synthetic
                             ? set->synthetic
                             : sample_set_borrow(arena, set->samples, &set->signature, i);
    Subject subject;
    subject_open_text(&subject, eval_set_sample_name(arena, set, i));
    Example example = {checked_inputs(arena, set, given)};
    Decisions *decisions =
        set->follows_quantizers ? decisions_new(arena, &set->reference, QUANTIZERS_ALONE) : NULL;
    Watcher recorder = decisions ? decisions_recorder(decisions) : (Watcher){0};
    const Watcher *watcher = decisions ? &recorder : NULL;
    example.decisions = decisions;
    example.reference =
        with_ranges ? ranges_run(arena, set->ranges, &set->reference, example.inputs, watcher)
                    : strict_model_run(arena, &set->reference, example.inputs, watcher);
    const Graph *graph = set->reference.source->graph;
    for (size_t output = 0; output < graph->results->input_count; output++)
        if (tensor_finiteness(&example.reference.outputs[output]) == HAS_NAN)
            fail_nan(arena, set, example.inputs, graph->outputs[output].value->name);
    subject_close(&subject);
    if (kept && !kept->reference.outputs)
        keep(set, kept, &example);
    return example;
}

void eval_set_find_ranges(const EvalSet *set) {
    Progress progress = set->options->progress;
    progress_begin(&progress, "finding ranges", set->count);
    for (size_t i = 0; i < set->count; i++) {
        Arena *scratch = scratch_arena();
        eval_set_load(scratch, set, i, true);
        arena_free(scratch);
        progress_advance(&progress, 1);
    }
}

Trial example_try(Arena *arena, const EvalSet *set, const Example *example,
                  const StrictModel *model, const Watcher *watcher) {
    Trial trial = {.score = {0, set->tolerances.strictest}};
    Watcher replay = ties_replay(arena, example->decisions, set->tolerances.strictest, &trial.ties);
    Watcher both = watchers_in_turn(arena, &replay, watcher);
    trial.outcome = strict_model_try(arena, model, example->inputs, &both, &example->reference);
    trial.differences = NEW_ARRAY(arena, Difference, output_count(set));
    for (size_t i = 0; i < output_count(set); i++) {
        const char *name = set->reference.source->graph->outputs[i].value->name;
        const Declaration *named = map_get(&model->outputs, name);
        Difference *difference = &trial.differences[i];
        *difference =
            named && trial.outcome.outputs
                ? tensor_difference(&trial.outcome.outputs[named - model->source->graph->outputs],
                                    &example->reference.outputs[i])
                : (Difference){.shapes_differ = true};
        trial.is_non_finite |= difference->non_finite > 0;
        if (set->usual_squares)
            difference->reference = fmax(difference->reference, set->usual_squares[i]);
        trial.score =
            worse_score(trial.score, (Score){difference_error(difference), set->tolerances.of[i]});
    }
    return trial;
}

Score example_score(const EvalSet *set, const Example *example, const StrictModel *mixed) {
    Arena *scratch = scratch_arena();
    Score score = example_try(scratch, set, example, mixed, NULL).score;
    arena_free(scratch);
    return score;
}

Score noise_floor(const EvalSet *set, size_t sample) {
    Arena *scratch = scratch_arena();
    Example example = eval_set_load(scratch, set, sample, false);
    Watcher nudger = nudger_new(scratch, set->reference.prepared);
    Score score = example_try(scratch, set, &example, &set->reference, &nudger).score;
    arena_free(scratch);
    return score;
}

void put_noise_floor(json_t *object, Score floor) {
    put_real(object, "noise_floor", floor.error);
    put_json(object, "chaotic", json_boolean(score_ratio(floor) > 1));
}

Accuracy accuracy_new(Arena *arena, const EvalSet *set) {
    return (Accuracy){.worst = {0, set->tolerances.strictest},
                      .outputs = NEW_ARRAY(arena, OutputAccuracy, output_count(set)),
                      .tolerances = set->tolerances.of};
}

void eval_set_measure(const EvalSet *set, const StrictModel *mixed, bool with_ranges,
                      AccuracyFor *part, void *context) {
    Progress progress = set->options->progress;
    progress_begin(&progress, "verifying", set->count);
    for (size_t i = 0; i < set->count; i++) {
        Accuracy *accuracy = part(context, i);
        if (!accuracy)
            return;
        Arena *scratch = scratch_arena();
        Example example = eval_set_load(scratch, set, i, with_ranges);
        accuracy_add(accuracy, set->reference.source->graph, i,
                     example_try(scratch, set, &example, mixed, NULL).differences);
        arena_free(scratch);
        progress_advance(&progress, 1);
    }
}
