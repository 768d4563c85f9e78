#include "passes/precision/rescale.h"

#include <math.h>

#include "ir/clone.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/precision/steps.h"

enum { BIAS = 2, FIRST_OPSET_THAT_BROADCASTS = 7 };

bool can_rescale(const Node *node) {
    if (op_class(node) != CLASS_ALLOW || node->output_count != 1 || !node->outputs[0] ||
        !node_input(node, 0) || !node_input(node, 1) || node->outputs[0]->type.dtype != DTYPE_F32 ||
        opset_version(&node->graph->model->opsets, "") < FIRST_OPSET_THAT_BROADCASTS)
        return false;
    bool has_two_factors =
        node->def->factor_inputs == (INPUT(0) | INPUT(1)) || node_is(node, "Einsum");
    return has_two_factors && (node->input_count == 2 || input_in(BIAS, node->def->bias_inputs));
}

Value *own_constant(const Node *node, size_t input) {
    Value *value = node_input(node, input);
    while (!value->uses->next && value->producer && op_has(value->producer, OP_REARRANGES))
        value = node_input(value->producer, 0);
    const Literal *literal = value->uses->next || value->is_input ? NULL : value_literal(value);
    return literal && !literal->sparse_values ? value : NULL;
}

size_t count_rescaled(const Plan *plan) {
    size_t count = 0;
    for (size_t i = 0; i < plan->order.count; i++)
        count += is_rescaled(plan->order.items[i]);
    return count;
}

static void scale_constant(Value *value, int exponent) {
    Arena *arena = value->graph->model->arena;
    const Literal *literal = value_literal(value);
    float *elements = arena_buffer(arena, (size_t)literal->count, sizeof *elements);
    literal_read_floats(literal, 0, literal->count, elements);
    const float factor = ldexpf(1, exponent);
    for (int64_t i = 0; i < literal->count; i++)
        elements[i] *= factor;
    Literal *scaled = literal_without_data(arena, DTYPE_F32, literal->rank, literal->dims);
    scaled->bytes = (Bytes){(const uint8_t *)elements, literal_size(scaled)};
    value_set_literal(value, scaled);
}

// A Mul after `previous`, with only its factor set.
static Node *scaling_new(Graph *graph, Node *previous, const Value *like, int exponent) {
    Arena *arena = graph->model->arena;
    const Literal *factor = literal_new(arena, DTYPE_F32, 0, NULL, &(float){ldexpf(1, exponent)});
    Value *constant =
        constant_new(graph, previous, arena_format(arena, "%s_scale", like->name), factor);
    Node *mul = op_node_new(graph, constant->producer, "Mul", 2, 1);
    node_set_input(mul, 1, constant);
    return mul;
}

static void scale_input(Node *node, size_t input, int exponent) {
    Value *value = node_input(node, input);
    if (!value || !exponent)
        return;
    if (own_constant(node, input)) {
        scale_constant(own_constant(node, input), exponent);
        return;
    }
    Node *mul = scaling_new(node->graph, node->previous, value, exponent);
    node_set_input(mul, 0, value);
    node_set_output(mul, 0, value_derived(node->graph, value, "scaled", value->type));
    node_set_input(node, input, mul->outputs[0]);
}

static void rescale(Node *node, const int exponents[2]) {
    int sum = exponents[0] + exponents[1];
    scale_input(node, 0, exponents[0]);
    scale_input(node, 1, exponents[1]);
    scale_input(node, BIAS, sum);
    if (sum)
        node_interpose(node, 0, scaling_new(node->graph, node, node->outputs[0], -sum), "scaled");
}

static void adopt(const Plan *plan, PlannedNode *planned, const Plan *draft) {
    const Node *source = planned->node->provenance.source;
    if (source) {
        planned->output = draft->nodes[source->id].output;
        memcpy(planned->exponents, draft->nodes[source->id].exponents, sizeof planned->exponents);
    } else {
        slot_decide(plan->definitions[planned->node->outputs[0]->id], false, CAUSE_RESCALE, NULL);
    }
}

Plan *plan_rescaled(const Plan *draft) {
    Model *model = model_clone(draft->arena, draft->model);
    FOR_ALL_NODES(node, model->graph)
        if (node->provenance.source && is_rescaled(&draft->nodes[node->provenance.source->id]))
            rescale(node, draft->nodes[node->provenance.source->id].exponents);
    model_verify(model, "rescaling");
    Plan *plan = plan_new(draft->arena, model, &draft->policy);
    for (size_t i = 0; i < plan->order.count; i++)
        adopt(plan, plan->order.items[i], draft);
    return plan;
}
