// Keeps in fp32 the arithmetic that ends in an index, a size or an angle, where a rounding is not
// a small error but another answer. The walk back stops at a layer with a learned weight, since
// what comes out of one is an estimate anyway.
#include "ops/constant.h"
#include "passes/precision/steps.h"

typedef struct {
    Plan *plan;
    Arena *arena;
    bool *seen; // by value id
    VEC(const Value *) pending;
} Walk;

// Booleans count, since a comparison of floats may be what picks the indices. So do halves: one
// rounding that the model already has is no reason for more. An unknown type may be any of these.
static void reach(Walk *walk, const Value *value) {
    if (!value || walk->seen[value->id] ||
        !dtype_in(value->type.dtype, FLOATS | ONLY(DTYPE_BOOL) | ONLY(DTYPE_UNKNOWN)))
        return;
    walk->seen[value->id] = true;
    PUSH(walk->arena, walk->pending, value);
}

static bool is_learned_layer(const Node *node) {
    for (size_t i = 0; op_class(node) == CLASS_ALLOW && i < node->input_count; i++)
        if (node_input(node, i) && literal_looks_learned(value_literal_behind(node_input(node, i))))
            return true;
    return false;
}

static void step_back(Walk *walk, const Value *value, const char *goal) {
    Slot *slot = walk->plan->definitions[value->id];
    if (slot && slot->is_channel) {
        protect_slot(slot, CAUSE_INDEX, goal);
        for (size_t i = 0; i < slot->uses.count; i++)
            reach(walk, slot->uses.items[i]->value);
        return;
    }
    const Node *node = value->producer;
    if (!node || is_learned_layer(node) || (node->def && node->def->channels))
        return;
    protect_node(walk->plan, node, CAUSE_INDEX, goal);
    size_t operands = op_has(node, OP_CONVERTS) ? 1 : node->input_count;
    for (size_t i = 0; i < operands && !op_has(node, OP_SHAPE_ONLY); i++)
        reach(walk, node_input(node, i));
}

static InputSet exact_inputs(const Node *node) {
    if (op_has(node, OP_CONVERTS) && !dtype_in(node->outputs[0]->type.dtype, FLOATS))
        return INPUT(0);
    return node->def ? node->def->exact_inputs : 0;
}

static void protect_sources(Walk *walk, Node *node) {
    InputSet exact = exact_inputs(node);
    if (!exact)
        return;
    const char *goal = arena_format(walk->plan->arena, "%s '%s'", node->op_type, node_label(node));
    for (size_t i = 0; i < node->input_count; i++)
        if (input_in(i, exact)) {
            protect_slot(plan_use_slot(walk->plan, &node->inputs[i]), CAUSE_INDEX, goal);
            reach(walk, node_input(node, i));
        }
    while (walk->pending.count)
        step_back(walk, walk->pending.items[--walk->pending.count], goal);
}

static void protect_wide_integers(const Plan *plan, const Node *node) {
    DType from = op_has(node, OP_CONVERTS) ? node_input(node, 0)->type.dtype : DTYPE_UNKNOWN;
    if (dtype_in(from, INTEGERS) && dtype_bits(from) > 8)
        protect_node(plan, node, CAUSE_WIDE_INTEGER, NULL);
}

void protect_indices(Plan *plan) {
    Arena *scratch = scratch_arena();
    Walk walk = {plan, scratch, NEW_ARRAY(scratch, bool, plan->model->value_count)};
    FOR_ALL_NODES(node, plan->model->graph) {
        protect_wide_integers(plan, node);
        protect_sources(&walk, node);
    }
    arena_free(scratch);
}
