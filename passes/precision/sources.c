#include "passes/precision/sources.h"

#include "ops/constant.h"

Walk walk_new(Arena *arena, Plan *plan, Layers *layers) {
    return (Walk){plan, layers, arena, NEW_ARRAY(arena, bool, plan->model->value_count)};
}

// Booleans count, since a comparison of floats may be what picks the indices. So do halves: one
// rounding that the model already has is no reason for more. An unknown type may be any of these.
static void reach(Walk *walk, const Value *value) {
    if (!value || walk->seen[value->id] ||
        !dtype_in(value->type.dtype, FLOATS | ONLY(DTYPE_BOOL) | ONLY(DTYPE_UNKNOWN)))
        return;
    walk->seen[value->id] = true;
    PUSH(walk->arena, walk->pending, value);
}

static bool stops_at(const Walk *walk, const Node *node) {
    const Literal *weight = learned_weight_of(walk->layers, node);
    return weight && (!walk->passes_small_layers || literal_looks_learned(weight));
}

static void step_back(Walk *walk, const Value *value, Cause cause, const char *goal) {
    Slot *slot = walk->plan->definitions[value->id];
    if (slot && slot->is_channel) {
        protect_slot(slot, cause, goal);
        for (size_t i = 0; i < slot->uses.count; i++)
            reach(walk, slot->uses.items[i]->value);
        return;
    }
    const Node *node = value->producer;
    if (!node || stops_at(walk, node) || (node->def && node->def->channels))
        return;
    protect_node(walk->plan, node, cause, goal);
    size_t operands = op_has(node, OP_CONVERTS) ? 1 : node->input_count;
    for (size_t i = 0; i < operands && !op_has(node, OP_SHAPE_ONLY); i++)
        reach(walk, node_input(node, i));
}

void protect_sources(Walk *walk, const Use *use, Cause cause, const char *goal) {
    protect_slot(plan_use_slot(walk->plan, use), cause, goal);
    reach(walk, use->value);
    while (walk->pending.count)
        step_back(walk, walk->pending.items[--walk->pending.count], cause, goal);
}

void protect_with_sources(Walk *walk, const Node *node, Cause cause, const char *goal) {
    for (size_t i = 0; i < node->input_count; i++)
        protect_sources(walk, &node->inputs[i], cause, goal);
}
