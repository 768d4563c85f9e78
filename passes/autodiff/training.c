// The way from an inference model to a training graph. Precision is decided for the forward pass
// alone, as `convert` would decide it, and the backward pass follows.
#include "ir/clone.h"
#include "ir/edit.h"
#include "ir/schema.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"
#include "passes/precision/steps.h"

static Value **copies_of(Arena *arena, const Weights *weights, Value *const *copies) {
    Value **values = NEW_ARRAY(arena, Value *, weights->count);
    for (size_t i = 0; i < weights->count; i++)
        values[i] = copies[weights->items[i].source->id];
    return values;
}

// A clone has its initializers and nodes in the original's order.
static Draft draft_new(Arena *arena, const Model *original, const Training *training,
                       bool is_step) {
    Draft draft = {arena, model_clone(arena, original), training, is_step};
    const Graph *from = original->graph, *graph = draft.model->graph;
    Value **copies = NEW_ARRAY(arena, Value *, original->value_count);
    for (size_t i = 0; i < from->initializers.count; i++)
        copies[from->initializers.items[i]->id] = graph->initializers.items[i];
    const Node *copy = graph->first;
    FOR_ALL_NODES(node, from) {
        descent_of(&draft, copy)->source = node;
        if (node_output(node, 0))
            copies[node->outputs[0]->id] = copy->outputs[0];
        copy = node_after(copy, graph);
    }
    draft.parameters = copies_of(arena, &training->parameters, copies);
    draft.statistics = copies_of(arena, &training->statistics, copies);
    return draft;
}

static void append_outputs(Graph *graph, Value *const *values, size_t count) {
    size_t first = graph->results->input_count;
    Declaration *outputs = NEW_ARRAY(graph->model->arena, Declaration, first + count);
    for (size_t i = 0; i < first + count; i++)
        outputs[i] = i < first ? graph->outputs[i] : declaration_for(values[i - first]);
    graph_set_outputs(graph, outputs, first + count);
}

// ---- Precision

static void keep_in_fp32(const Plan *plan, Value *const *weights, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (plan->definitions[weights[i]->id])
            slot_decide(plan->definitions[weights[i]->id], false, CAUSE_POLICY, "p=f32");
}

static bool is_exact(const PlannedNode *planned) {
    for (size_t i = 0; i < planned->slots.count; i++) {
        const Slot *slot = planned->slots.items[i];
        if (!slot->is_half && slot->cause != CAUSE_SAVES_NO_CAST &&
            slot->cause != CAUSE_DENY_LIST && slot->cause != CAUSE_NORMALIZATION)
            return true;
    }
    return false;
}

static void settle_precision(Draft *draft, const TrainingRequest *request) {
    Arena *scratch = scratch_arena();
    Policy policy = request->policy;
    policy.half_inputs.count = 0;
    Plan *plan = plan_new(scratch, draft->model, &policy);
    keep_in_fp32(plan, draft->parameters, draft->training->parameters.count);
    keep_in_fp32(plan, draft->statistics, draft->training->statistics.count);
    FOR_ALL_NODES(node, draft->model->graph)
        plan_inherit(plan, node, request->plan, descent_of(draft, node)->source);
    plan_decide(plan, &(Progress){0});
    for (size_t i = 0; i < plan->order.count; i++)
        descent_of(draft, plan->order.items[i]->node)->is_exact = is_exact(plan->order.items[i]);
    plan_apply(plan);
    arena_free(scratch);
}

// ---- Inputs

static Value *add_input(Graph *graph, const char *name, DType dtype) {
    Value *input = value_new(graph, arena_format(graph->model->arena, "%s", name));
    input->type = tensor_type(dtype);
    graph_add_input(graph, declaration_for(input));
    return input;
}

// Returns the index of the first.
static size_t feed_weights(Draft *draft, const Weights *weights, Value **values) {
    Graph *graph = draft->model->graph;
    size_t first = graph->inputs.count;
    for (size_t i = 0; i < weights->count; i++) {
        Value *stored = values[i], *input = add_input(graph, weights->items[i].name, DTYPE_F32);
        DType dtype = stored->type.dtype;
        value_replace_uses(
            stored, dtype == DTYPE_F32 ? input : cast_new(graph, NULL, input, dtype)->outputs[0]);
        values[i] = input;
        while (draft->shapes.count <= input->id)
            PUSH(draft->arena, draft->shapes, NULL);
        draft->shapes.items[input->id] = &weights->items[i].shape;
    }
    return first;
}

static void add_inputs(Draft *draft, const TrainingRequest *request, TrainingGraph *result) {
    Graph *graph = draft->model->graph;
    if (request->loss != LOSS_MODEL)
        add_input(graph, request->target ? request->target : "target",
                  request->loss == LOSS_CROSS_ENTROPY ? DTYPE_I64 : DTYPE_F32);
    result->data_count = result->scale_input = graph->inputs.count;
    add_input(graph, "loss scale", DTYPE_F32);
    result->parameter_input = feed_weights(draft, &draft->training->parameters, draft->parameters);
    result->statistic_input = feed_weights(draft, &draft->training->statistics, draft->statistics);
}

// ---- Outputs

// Takes back the prediction, which was the last output, and has the objective judge it.
static Node *add_loss(Draft *draft, const TrainingRequest *request, TrainingGraph *result) {
    Graph *graph = draft->model->graph;
    size_t own = graph->results->input_count - 1;
    Value *target =
        request->loss == LOSS_MODEL ? NULL : graph->inputs.items[result->data_count - 1].value;
    Node *objective = add_objective(draft, request->loss, graph->outputs[own].value, target,
                                    graph->inputs.items[result->scale_input].value);
    result->model_output_count = request->wants_outputs ? own : 0;
    node_truncate_inputs(graph->results, result->model_output_count);
    result->loss_output = result->model_output_count + OBJECTIVE_LOSS;
    result->weight_output = result->model_output_count + OBJECTIVE_WEIGHT;
    result->correct_output = result->model_output_count + OBJECTIVE_CORRECT;
    append_outputs(graph, objective->outputs, OBJECTIVE_GRADIENT);
    return objective;
}

static void describe_nodes(Draft *draft, const Node *objective, TrainingGraph *result) {
    complete_descents(draft);
    const Node **sources = NEW_ARRAY(draft->arena, const Node *, draft->model->node_count);
    bool *is_backward = NEW_ARRAY(draft->arena, bool, draft->model->node_count), has_turned = false;
    FOR_ALL_NODES(node, draft->model->graph) {
        sources[node->id] = descent_of(draft, node)->source;
        is_backward[node->id] = has_turned |= node == objective && draft->is_step;
    }
    result->sources = sources;
    result->is_backward = is_backward;
}

static TrainingGraph graph_from(Draft draft, const TrainingRequest *request,
                                HalfWeights *half_weights) {
    Model *model = draft.model;
    Graph *graph = model->graph;
    TrainingGraph result = {model};
    pass_freeze_defaults(model);
    pass_raise_opset(model, schema_newest_opset(""));
    set_random_modes(&draft);
    append_outputs(graph, (Value *[]){prediction_for(&draft, request->loss)}, 1);
    settle_precision(&draft, request);
    complete_descents(&draft);
    add_inputs(&draft, request, &result);
    set_batch_norm_modes(&draft);
    Node *objective = add_loss(&draft, request, &result);
    if (draft.is_step) {
        result.statistic_output = graph->results->input_count;
        append_outputs(graph, draft.new_statistics, draft.training->statistics.count);
    }
    pass_fold(model);
    simplify_for_training(&draft);
    if (draft.is_step) {
        Value **gradients = differentiate(&draft, node_input(objective, OBJECTIVE_PREDICTION),
                                          objective->outputs[OBJECTIVE_GRADIENT]);
        result.gradient_output = graph->results->input_count;
        append_outputs(graph, gradients, draft.training->parameters.count);
        pass_fold(model);
    }
    settle_storage(&draft, half_weights);
    describe_nodes(&draft, objective, &result);
    return result;
}

// The size that all the inputs declare for axis 0, or 0.
static int64_t fixed_batch(const TrainingGraph *step, LossKind loss) {
    const Declaration *inputs = step->model->graph->inputs.items;
    int64_t size = 0;
    for (size_t i = 0; i + (loss != LOSS_MODEL) < step->data_count; i++) {
        int64_t own = inputs[i].rank > 0 ? inputs[i].dims[0].size : -1;
        if (own <= 0 || (size && own != size))
            return 0;
        size = own;
    }
    return size;
}

static void note_idle_dropout(Arena *arena, const Model *model, Training *training) {
    size_t count = 0;
    FOR_ALL_NODES(node, model->graph)
        count += node_is(node, "Dropout") && is_dropout_off(node);
    if (count)
        ADD_NOTE(arena, training,
                 "%zu Dropout node%s nothing: a true training_mode input turns one on", count,
                 count == 1 ? " does" : "s do");
}

const Training *training_new(Arena *arena, Model *model, const TrainingRequest *request,
                             HalfWeights *half_weights) {
    Training *training = NEW(arena, Training);
    untie_weights(arena, model, training);
    choose_loss_source(model, request->loss, training);
    choose_weights(arena, model, &request->weight_rules, training);
    note_idle_dropout(arena, model, training);
    training->step = graph_from(draft_new(arena, model, training, true), request, half_weights);
    training->evaluation =
        graph_from(draft_new(arena, model, training, false), request, half_weights);
    training->fixed_batch = fixed_batch(&training->step, request->loss);
    if (training->fixed_batch == 1 && training->statistics.count)
        ADD_NOTE(
            arena, training,
            "the model's batch size is fixed at 1, so batch normalisation measures each row by "
            "itself; export it with a free batch size, or --freeze the running statistics");
    return training;
}
