// The operators that act differently in training.
#include "ir/clone.h"
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "ops/fused/fused.h"
#include "passes/autodiff/steps.h"

enum { DROPOUT_MODE = 2 };
enum { BATCH_NORM_SCALE = 1, BATCH_NORM_BIAS, BATCH_NORM_MEAN, BATCH_NORM_VARIANCE };

// ---- Dropout

static bool is_dropout_switch(const Value *input) {
    FOR_USES(use, input)
        if (!node_is(use->node, "Dropout") || use_index(use) != DROPOUT_MODE)
            return false;
    return input->uses;
}

// An input that only switches dropout is on for a step. Any other default stands.
static void settle_inputs(const TrainingDraft *draft) {
    Graph *graph = draft->model->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (is_dropout_switch(input)) {
            const Literal *on = literal_new(draft->arena, DTYPE_BOOL, 0, NULL, &(uint8_t){true});
            if (input->initializer)
                input->initializer = on;
            else
                graph_add_initializer(graph, input, on);
        }
        input->is_input = !input->initializer;
    }
    graph_prune_inputs(graph);
}

bool is_dropout_off(const Node *dropout) {
    const Value *mode = node_input(dropout, DROPOUT_MODE);
    const Literal *literal = mode && !mode->is_input ? value_literal_behind(mode) : NULL;
    uint8_t is_on = mode != NULL;
    if (literal && literal->dtype == DTYPE_BOOL && literal->count == 1)
        literal_read(literal, 0, 1, &is_on);
    return !is_on;
}

void set_random_modes(TrainingDraft *draft) {
    settle_inputs(draft);
    const Node *always_draws = NULL;
    FOR_ALL_NODES(node, draft->model->graph) {
        if (!always_draws && op_has(node, OP_RANDOM) && !node_is(node, "Dropout"))
            always_draws = node;
        if (op_has(node, OP_RANDOM))
            attr_remove(node, "seed"); // which would draw the same numbers in every step
        if (node_is(node, "Dropout") && (!draft->is_step || is_dropout_off(node)))
            node_truncate_inputs(node, 1);
    }
    if (always_draws && draft->is_step)
        ADD_NOTE(draft->arena, draft->training,
                 "node '%s' draws random numbers in validation and in the written model too, as "
                 "only Dropout can be turned off",
                 node_label(always_draws));
}

// ---- Batch normalisation

// Before opset 14 it is the further outputs that say so.
static bool is_in_training_mode(const Node *norm) {
    bool has_more = false;
    for (size_t k = 1; k < norm->output_count; k++)
        has_more |= norm->outputs[k] != NULL;
    return has_more || attr_int(norm, "training_mode", 0);
}

static bool is_stored(const Value *value) {
    return value->trained || value_literal(value);
}

bool always_measures(const Node *norm) {
    return is_in_training_mode(norm) &&
           (!is_stored(behind_copies(node_input(norm, BATCH_NORM_MEAN))) ||
            !is_stored(behind_copies(node_input(norm, BATCH_NORM_VARIANCE))) ||
            is_stored(before_rearranging(node_input(norm, 0))));
}

// Its further outputs become copies of the statistics that it reads.
static void use_running_statistics(Node *norm) {
    for (size_t k = 1; k < norm->output_count; k++) {
        Value *output = norm->outputs[k];
        node_set_output(norm, k, NULL);
        if (!output || !output->uses)
            continue;
        Node *copy = op_node_new(norm->graph, norm, "Identity", 1, 1);
        node_set_input(copy, 0, node_input(norm, BATCH_NORM_MEAN + (k - 1) % 2));
        node_set_output(copy, 0, output);
        copy->provenance = norm->provenance;
    }
    norm->output_count = 1;
    attr_remove(norm, "training_mode");
}

// Only its further outputs need the statistics. Without those the scale stands in, as a vector that
// costs nothing.
static void measure_alone(Node *norm) {
    for (size_t k = 1; k < norm->output_count; k++)
        if (norm->outputs[k] && norm->outputs[k]->uses)
            return;
    use_running_statistics(norm);
    make_channel_norm(norm);
    attr_set_int(norm, "training_mode", 1);
    node_set_input(norm, BATCH_NORM_MEAN, node_input(norm, BATCH_NORM_SCALE));
    node_set_input(norm, BATCH_NORM_VARIANCE, node_input(norm, BATCH_NORM_SCALE));
}

// A gradient must reach statistics that the graph computes, as it does where PyTorch's default
// exporter writes a layer that tracks none. So they go into the scale and the bias.
static void absorb_statistics(Node *norm) {
    Expansion parts = {norm}, *e = &parts;
    Value *in[BATCH_NORM_VARIANCE + 1];
    for (size_t i = BATCH_NORM_SCALE; i <= BATCH_NORM_VARIANCE; i++)
        in[i] = part_cast(e, node_input(norm, i), DTYPE_F32);
    Value *epsilon = part_scalar(e, DTYPE_F32, attr_float(norm, "epsilon", 1e-5F));
    Value *deviation = PART(e, "Sqrt", PART(e, "Add", in[BATCH_NORM_VARIANCE], epsilon));
    Value *scale = PART(e, "Div", in[BATCH_NORM_SCALE], deviation), *size = PART(e, "Shape", scale);
    node_set_input(norm, BATCH_NORM_SCALE, scale);
    node_set_input(norm, BATCH_NORM_BIAS,
                   PART(e, "Sub", in[BATCH_NORM_BIAS], PART(e, "Mul", in[BATCH_NORM_MEAN], scale)));
    node_set_input(norm, BATCH_NORM_MEAN, PART(e, "Expand", part_scalar(e, DTYPE_F32, 0), size));
    node_set_input(norm, BATCH_NORM_VARIANCE,
                   PART(e, "Expand", part_scalar(e, DTYPE_F32, 1), size));
    attr_set_float(norm, "epsilon", 0);
}

static bool has_computed_statistics(const Node *norm) {
    return !is_stored(before_rearranging(node_input(norm, BATCH_NORM_MEAN))) ||
           !is_stored(before_rearranging(node_input(norm, BATCH_NORM_VARIANCE)));
}

// Its index among the statistics, or their count.
static size_t statistic_at(const TrainingDraft *draft, const Node *node, size_t input) {
    const Value *value = behind_copies(node_input(node, input));
    size_t i = 0;
    while (i < draft->training->statistics.count && draft->statistics[i] != value)
        i++;
    return i;
}

// A statistic that several nodes share passes from one to the next.
static void use_batch_statistics(TrainingDraft *draft, Node *node, const size_t *statistics) {
    make_channel_norm(node);
    attr_set_int(node, "training_mode", 1);
    for (size_t k = 0; k < 2; k++) {
        Value **latest = &draft->new_statistics[statistics[k]];
        node_set_input(node, BATCH_NORM_MEAN + k, *latest);
        *latest = value_derived(node->graph, *latest, "updated", tensor_type(DTYPE_F32));
        node_set_output(node, 1 + k, *latest);
    }
}

void set_batch_norm_modes(TrainingDraft *draft) {
    size_t count = draft->training->statistics.count;
    draft->new_statistics = arena_copy(draft->arena, draft->statistics, count, sizeof(Value *));
    FOR_ALL_NODES(node, draft->model->graph) {
        if (!node_is(node, "BatchNormalization"))
            continue;
        if (always_measures(node)) {
            measure_alone(node);
            continue;
        }
        size_t statistics[] = {statistic_at(draft, node, BATCH_NORM_MEAN),
                               statistic_at(draft, node, BATCH_NORM_VARIANCE)};
        use_running_statistics(node);
        if (!draft->is_step || node->graph->owner)
            continue;
        if (statistics[0] < count && statistics[1] < count)
            use_batch_statistics(draft, node, statistics);
        else if (has_computed_statistics(node))
            absorb_statistics(node);
    }
}

// ---- The model that is written

static bool acts_as_in_training(const Node *node) {
    if (node_is(node, "BatchNormalization"))
        return is_in_training_mode(node) && !always_measures(node);
    return node_is(node, "Dropout") && !is_dropout_off(node);
}

// What a function's node does depends on the call.
static bool has_function_in_training_mode(const Model *model) {
    Arena *scratch = scratch_arena();
    Model *inlined = model->functions.count ? model_clone(scratch, model) : NULL;
    bool found = false;
    if (inlined && pass_inline(inlined)) {
        pass_infer(inlined);
        FOR_ALL_NODES(node, inlined->graph)
            found |= node->call && acts_as_in_training(node);
    }
    arena_free(scratch);
    return found;
}

// An input that only switches dropout goes on doing so, but is off by default.
static void turn_dropout_off(Node *dropout) {
    Value *mode = node_input(dropout, DROPOUT_MODE);
    if (mode->is_input && !mode->graph->owner && is_dropout_switch(mode)) {
        if (mode->initializer)
            mode->initializer = literal_new(
                mode->graph->model->arena, DTYPE_BOOL, mode->initializer->rank,
                mode->initializer->dims,
                NEW_ARRAY(mode->graph->model->arena, uint8_t, mode->initializer->count));
        return;
    }
    node_truncate_inputs(dropout, node_input(dropout, 1) ? DROPOUT_MODE : 1);
    if (mode->uses || mode->is_input)
        return;
    mode->initializer = NULL;
    if (mode->producer && node_is(mode->producer, "Constant"))
        node_remove(mode->producer);
}

void set_inference_modes(Model *model) {
    if (has_function_in_training_mode(model)) {
        pass_inline(model);
        pass_infer(model);
    }
    bool has_changed = false;
    FOR_ALL_NODES(node, model->graph)
        if (acts_as_in_training(node)) {
            (node_is(node, "Dropout") ? turn_dropout_off : use_running_statistics)(node);
            has_changed = true;
        }
    if (has_changed)
        FOR_GRAPHS(graph, model->graph)
            graph_prune_values(graph);
}
