// What a draft remembers about its nodes and values.
#include "ops/constant.h"
#include "passes/autodiff/steps.h"

Descent *descent_of(Draft *draft, const Node *node) {
    while (draft->descents.count < draft->model->node_count)
        PUSH(draft->arena, draft->descents, (Descent){0});
    return &draft->descents.items[node->id];
}

void inherit_after(Draft *draft, const Node *previous, uint32_t first_id, Descent descent) {
    for (const Node *node = previous->next; node && node->id >= first_id; node = node->next)
        *descent_of(draft, node) = descent;
}

static const Node *source_of_users(Draft *draft, const Value *value) {
    const Node *source = NULL;
    for (const Use *use = value ? value->uses : NULL; use && !source; use = use->next)
        if (!op_has(use->node, OP_SHAPE_ONLY))
            source = descent_of(draft, use->node)->source;
    return source;
}

void complete_descents(Draft *draft) {
    for (const Node *node = draft->model->graph->last; node; node = node->previous) {
        const Value *input = node_input(node, 0);
        const Node *source = descent_of(draft, node)->source;
        if (!source && op_has(node, OP_CONVERTS) && dtype_in(input->type.dtype, HALVES) &&
            input->producer)
            source = descent_of(draft, input->producer)->source;
        descent_of(draft, node)->source =
            source ? source : source_of_users(draft, node_output(node, 0));
    }
}

Value *behind_copies(Value *value) {
    while (value->producer &&
           (op_has(value->producer, OP_CONVERTS) || node_is(value->producer, "Identity")))
        value = node_input(value->producer, 0);
    return value;
}

const Shape *known_shape(const Draft *draft, const Value *value) {
    value = behind_copies((Value *)value);
    if (value->id < draft->shapes.count && draft->shapes.items[value->id])
        return draft->shapes.items[value->id];
    const Literal *literal = value_literal(value);
    if (!literal || literal->rank > MAX_RANK)
        return NULL;
    Shape shape = shape_from(literal->dims, literal->rank);
    return arena_copy(draft->arena, &shape, 1, sizeof shape);
}
