// The way from an inference model to a training graph. Precision is decided for the forward pass
// alone, as `convert` would decide it, and the backward pass follows.
#include "ir/clone.h"
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/autodiff/steps.h"
#include "passes/precision/steps.h"

static Value **copies_of(Arena *arena, const Weights *weights, Value *const *copies) {
    Value **values = NEW_ARRAY(arena, Value *, weights->count);
    for (size_t i = 0; i < weights->count; i++)
        values[i] = copies[weights->items[i].source->id];
    return values;
}

// A clone has its initializers in the original's order.
TrainingDraft *draft_new(Arena *arena, const Model *original, Training *training,
                         const TrainingRequest *request, bool is_step) {
    TrainingDraft draft = {arena, model_clone(arena, original), training, request, is_step};
    draft.result = is_step ? &training->step : &training->evaluation;
    draft.result->model = draft.model;
    const Graph *from = original->graph, *graph = draft.model->graph;
    Value **copies = NEW_ARRAY(arena, Value *, original->value_count);
    for (size_t i = 0; i < from->initializers.count; i++)
        copies[from->initializers.items[i]->id] = graph->initializers.items[i];
    FOR_NODES(copy, graph)
        if (node_output(copy, 0))
            copies[copy->provenance.source->outputs[0]->id] = copy->outputs[0];
    draft.parameters = copies_of(arena, &training->parameters, copies);
    draft.statistics = copies_of(arena, &training->statistics, copies);
    return arena_copy(arena, &draft, 1, sizeof draft);
}

Model *draft_model(const TrainingDraft *draft) {
    return draft->model;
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

static void settle_precision(TrainingDraft *draft) {
    Arena *scratch = scratch_arena();
    Policy policy = draft->request->policy;
    pass_widen(draft->model, &policy);
    Plan *plan = plan_new(scratch, draft->model, &policy);
    keep_in_fp32(plan, draft->parameters, draft->training->parameters.count);
    keep_in_fp32(plan, draft->statistics, draft->training->statistics.count);
    plan_inherit(plan, draft->request->plan);
    plan_decide(plan, &(Progress){0});
    for (size_t i = 0; i < plan->order.count; i++)
        ((Node *)plan->order.items[i]->node)->provenance.is_exact = is_exact(plan->order.items[i]);
    Sentences idle = draft->is_step ? idle_rules(plan) : (Sentences){0};
    for (size_t i = 0; i < idle.count; i++)
        ADD_NOTE(draft->arena, draft->training, "%s", idle.items[i]);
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
static size_t feed_weights(TrainingDraft *draft, const Weights *weights, Value **values) {
    Graph *graph = draft->model->graph;
    size_t first = graph->inputs.count;
    for (size_t i = 0; i < weights->count; i++) {
        Value *stored = values[i], *input = add_input(graph, weights->items[i].name, DTYPE_F32);
        DType dtype = stored->type.dtype;
        value_replace_uses(
            stored, dtype == DTYPE_F32 ? input : cast_new(graph, NULL, input, dtype)->outputs[0]);
        values[i] = input;
        input->trained = value_literal(weights->items[i].source);
    }
    return first;
}

static void add_inputs(TrainingDraft *draft, const TrainingRequest *request,
                       TrainingGraph *result) {
    Graph *graph = draft->model->graph;
    if (request->loss != LOSS_MODEL)
        add_input(graph, request->target ? request->target : "target",
                  loss_takes_classes(request->loss) ? DTYPE_I64 : DTYPE_F32);
    result->data_count = result->scale_input = graph->inputs.count;
    add_input(graph, "loss scale", DTYPE_F32);
    result->parameter_input = feed_weights(draft, &draft->training->parameters, draft->parameters);
    result->statistic_input = feed_weights(draft, &draft->training->statistics, draft->statistics);
}

// ---- Outputs

// Takes back the prediction, which was the last output, and has the objective judge it.
static Node *add_loss(TrainingDraft *draft, const TrainingRequest *request, TrainingGraph *result) {
    Graph *graph = draft->model->graph;
    size_t own = graph->results->input_count - 1;
    Value *target =
        request->loss == LOSS_MODEL ? NULL : graph->inputs.items[result->data_count - 1].value;
    Value *prediction =
        request->loss == LOSS_CUSTOM ? joined_outputs(draft) : graph->outputs[own].value;
    Node *objective = add_objective(draft, request->loss, prediction, target,
                                    graph->inputs.items[result->scale_input].value);
    result->model_output_count = request->wants_outputs ? own : 0;
    node_truncate_inputs(graph->results, result->model_output_count);
    result->loss_output = result->model_output_count + OBJECTIVE_LOSS;
    result->weight_output = result->model_output_count + OBJECTIVE_WEIGHT;
    result->correct_output = result->model_output_count + OBJECTIVE_CORRECT;
    append_outputs(graph, objective->outputs, OBJECTIVE_GRADIENT);
    return objective;
}

// ---- The passes

static const Node *source_of_users(const Value *value) {
    const Node *source = NULL;
    for (const Use *use = value ? value->uses : NULL; use && !source; use = use->next)
        if (!op_has(use->node, OP_SHAPE_ONLY))
            source = use->node->provenance.source;
    return source;
}

// Gives each node that has no source that of its neighbours. A Cast serves its half side.
static void complete_sources(const Graph *graph) {
    for (Node *node = graph->last; node; node = node->previous) {
        const Value *input = node_input(node, 0);
        const Node *source = node->provenance.source;
        if (!source && op_has(node, OP_CONVERTS) && dtype_in(input->type.dtype, HALVES) &&
            input->producer)
            source = input->producer->provenance.source;
        node->provenance.source = source ? source : source_of_users(node_output(node, 0));
    }
}

void pass_add_loss(TrainingDraft *draft) {
    const TrainingRequest *request = draft->request;
    Graph *graph = draft->model->graph;
    bool is_single = is_declared_single(&graph->outputs[draft->training->loss_source]);
    set_random_modes(draft);
    if (request->loss == LOSS_NEXT_TOKEN)
        empty_caches(draft);
    append_outputs(graph, (Value *[]){prediction_for(draft, request->loss)}, 1);
    const Routes *routes = find_routes(draft->arena, draft->model);
    settle_precision(draft);
    complete_sources(graph);
    add_inputs(draft, request, draft->result);
    set_batch_norm_modes(draft);
    if (draft->is_step)
        lay_routes(draft->model, routes);
    multiply_codes_as_floats(draft->model);
    draft->objective = add_loss(draft, request, draft->result);
    if (draft->is_step) {
        draft->result->statistic_output = graph->results->input_count;
        append_outputs(graph, draft->new_statistics, draft->training->statistics.count);
    }
    drop_copies(draft->model);
    if (request->loss == LOSS_MODEL)
        find_divisor(draft, is_single);
}

// An objective that has the output layer within it is differentiated like any other node.
static Value **gradients_of_loss(TrainingDraft *draft) {
    Node *objective = draft->objective;
    if (objective->def != &op_LinearObjective)
        return differentiate(draft, node_input(objective, OBJECTIVE_PREDICTION),
                             objective->outputs[OBJECTIVE_GRADIENT]);
    Graph *graph = objective->graph;
    Node *seed = cast_new(graph, graph->last, node_input(objective, LINEAR_SCALE), DTYPE_F32);
    return differentiate(draft, objective->outputs[OBJECTIVE_LOSS], seed->outputs[0]);
}

void pass_differentiate(TrainingDraft *draft) {
    fuse_output_layer(draft);
    if (!draft->is_step || draft->request->is_forward_only)
        return;
    Graph *graph = draft->model->graph;
    Value **gradients = gradients_of_loss(draft);
    draft->result->gradient_output = graph->results->input_count;
    append_outputs(graph, gradients, draft->training->parameters.count);
    pass_fold(draft->model);
}

void draft_finish(TrainingDraft *draft) {
    Training *training = draft->training;
    complete_sources(draft->model->graph);
    if (draft->is_step && draft->request->recomputes)
        recompute_activations(draft);
    bool *is_backward = NEW_ARRAY(draft->arena, bool, draft->model->node_count), has_turned = false;
    FOR_ALL_NODES(node, draft->model->graph)
        is_backward[node->id] = has_turned |= node == draft->objective && draft->is_step;
    draft->result->is_backward = is_backward;
    if (!draft->is_step)
        return;
    if (training->fixed_batch == 1 && training->statistics.count)
        ADD_NOTE(
            draft->arena, training,
            "the model's batch size is fixed at 1, so batch normalisation measures each row by "
            "itself; export it with a free batch size, or --freeze the running statistics");
}
