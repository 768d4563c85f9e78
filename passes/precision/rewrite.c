// Applies a plan. A value takes the precision of the slot that defines it. The users that want
// the other share one twin: a cast right after the producer, and so outside any loop that captures
// the value, or for a small constant a second copy.
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/precision/target.h"

typedef struct {
    const Plan *plan;
    Node **preamble; // by graph id: the last node added for the graph's inputs and initializers
    Casts casts;
} Rewrite;

static DType dtype_for(const Plan *plan, bool is_half) {
    return is_half ? plan->policy.half : plan->from;
}

static const Literal *narrowed(const Plan *plan, const Value *value, const Literal *literal) {
    Arena *arena = plan->model->arena;
    DType half = plan->policy.half;
    return literal_retyped(
        arena, is_mask(plan, value) ? with_narrow_fill(arena, literal, half) : literal, half);
}

static Value *make_twin(Rewrite *rewrite, const Slot *slot, Value *value, const Literal *literal) {
    Graph *graph = value->graph;
    Arena *arena = graph->model->arena;
    DType dtype = dtype_for(rewrite->plan, !slot->is_half);
    Node *previous = value->producer ? value->producer : rewrite->preamble[graph->id];
    Value *twin = NULL;
    if (slot->cause == CAUSE_USERS && literal && literal->count < LARGE_CONSTANT) {
        const char *name = arena_format(arena, "%s_%s", value->name, dtype_name(dtype));
        twin = constant_new(graph, previous, name,
                            slot->is_half ? literal : narrowed(rewrite->plan, value, literal));
    } else {
        twin = cast_new(graph, previous, value, dtype)->outputs[0];
        rewrite->casts.count++;
        if (slot->is_half)
            PUSH(rewrite->plan->arena, rewrite->casts.widenings, twin->producer);
        else
            PUSH(rewrite->plan->arena, rewrite->casts.narrowings, twin->producer);
    }
    if (!value->producer)
        rewrite->preamble[graph->id] = twin->producer;
    return twin;
}

// The model's outputs are known by name, so the name goes with the output.
static void hand_over_name(Value *value, Value *twin) {
    if (value->is_input)
        fail("'%s' is both an input and an output, so it must have one type as both", value->name);
    Model *model = value->graph->model;
    twin->name = value->name;
    value->name = fresh_name(
        model, arena_format(model->arena, "%s_%s", value->name, dtype_name(value->type.dtype)));
    // onnxruntime cannot infer every result of its own operators, and this one was declared.
    if (value->producer && value->producer->schema && value->producer->schema->since == UNVERSIONED)
        PUSH(model->arena, value->graph->value_info, declaration_for(value));
}

static void rewrite_value(Rewrite *rewrite, const Slot *slot, Value *value) {
    const Plan *plan = rewrite->plan;
    const Literal *literal = value_literal(value);
    if (slot->is_half && literal)
        value_set_literal(value, narrowed(plan, value, literal));
    value->type.dtype = dtype_for(plan, slot->is_half);

    Value *twin = NULL;
    bool is_output = false;
    // The twin's own use joins the list at the head, behind this walk.
    for (Use *use = value->uses, *next; use; use = next) {
        next = use->next;
        const Slot *user = plan_use_slot(plan, use);
        if (user->is_half == slot->is_half)
            continue;
        twin = twin ? twin : make_twin(rewrite, slot, value, literal);
        is_output |= user->kind == SLOT_OUTPUT;
        use_set(use, twin);
    }
    if (is_output)
        hand_over_name(value, twin);
}

static void state_type(const Plan *plan, Node *node) {
    const Value *result = node_output(node, 0);
    if (is_mask(plan, result) && stored_literal(result))
        attr_set_tensor(node, node->def->result.attribute,
                        narrowed(plan, result, stored_literal(result)));
    else
        op_state_dtype(node, plan->policy.half);
}

// What the node asks for stays if it is wider.
static void keep_inner_precision(const Plan *plan, const Slot *slot) {
    Node *node = slot->node;
    const char *name = node && node->def ? node->def->inner_precision : NULL;
    if (name && plan_use_slot(plan, &node->inputs[0]) == slot &&
        attr_int(node, name, DTYPE_UNKNOWN) != DTYPE_F64)
        attr_set_int(node, name, DTYPE_F32);
}

static void redeclare(Declaration *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (list[i].value && list[i].value->type.dtype)
            list[i].type.dtype = list[i].value->type.dtype;
}

Casts plan_apply(const Plan *plan) {
    Model *model = plan->model;
    Arena *scratch = scratch_arena();
    Rewrite rewrite = {plan, NEW_ARRAY(scratch, Node *, model->graph_count)};
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        if (slot->is_half && slot->sets_attribute)
            state_type(plan, slot->node);
        if (slot->is_half)
            keep_inner_precision(plan, slot);
        if (slot->is_half && slot->node && op_has(slot->node, OP_CONVERTS) && !slot->values.count)
            PUSH(plan->arena, rewrite.casts.widenings, slot->node);
        for (size_t j = 0; j < slot->values.count; j++)
            rewrite_value(&rewrite, slot, slot->values.items[j]);
    }
    FOR_GRAPHS(graph, model->graph) {
        redeclare(graph->inputs.items, graph->inputs.count);
        redeclare(graph->outputs, graph->results->input_count);
        redeclare(graph->value_info.items, graph->value_info.count);
    }
    arena_free(scratch);
    return rewrite.casts;
}

static DType finer(DType so_far, const Value *value) {
    DType dtype = value ? value->type.dtype : DTYPE_UNKNOWN;
    return dtype_in(dtype, HALVES) || (dtype == DTYPE_F32 && !so_far) ? dtype : so_far;
}

DType node_precision(const Node *node) {
    DType precision = DTYPE_UNKNOWN;
    for (size_t i = 0; i < node->input_count; i++)
        precision = finer(precision, node_input(node, i));
    for (size_t i = 0; i < node->output_count; i++)
        precision = finer(precision, node->outputs[i]);
    return precision;
}
