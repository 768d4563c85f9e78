// How half tensors reach the kernels of a training graph.
//
// Needs: a typed graph with explicit Casts, and without dead code.
// Leaves: no Cast that a neighbouring kernel can do as it reads or writes, and no widened tensor
// that outlives the node it was widened for. So what the backward pass keeps is the half copy.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"

static bool is_half(const Value *value) {
    return dtype_in(value->type.dtype, HALVES);
}

bool is_widening(const Node *node) {
    return node_is(node, "Cast") && is_half(node_input(node, 0)) &&
           node->outputs[0]->type.dtype == DTYPE_F32;
}

bool is_narrowing(const Node *node) {
    return node_is(node, "Cast") && node_input(node, 0)->type.dtype == DTYPE_F32 &&
           is_half(node->outputs[0]);
}

static void widen_at_each_use(Node *cast) {
    Value *half = node_input(cast, 0);
    for (Use *use = cast->outputs[0]->uses, *next; use; use = next) {
        next = use->next;
        Node *user = use->node;
        if (op_has(user, OP_ANY_FLOATS | OP_SHAPE_ONLY))
            use_set(use, half);
        else if (user->graph == cast->graph && !use_is_graph_output(use) && user->previous != cast)
            use_set(use, cast_new(user->graph, user->previous, half, DTYPE_F32)->outputs[0]);
    }
}

bool is_read_only_by(const Value *value, const Node *node) {
    FOR_USES(use, value)
        if (use->node != node && !op_has(use->node, OP_SHAPE_ONLY))
            return false;
    return true;
}

// Rounding a scale or a bias would save nothing, and would hide its small steps.
static void read_master_weight(const Draft *draft, Node *cast) {
    Value *weight = node_input(cast, 0);
    for (Use *use = cast->outputs[0]->uses, *next; use; use = next) {
        next = use->next;
        if (weight->is_input && known_shape(draft, weight) && op_has(use->node, OP_ANY_FLOATS) &&
            op_has(use->node, OP_ELEMENTWISE))
            use_set(use, weight);
    }
}

// The producer takes over the rounding, and with it the blame for an overflow.
static void narrow_at_producer(Draft *draft, Node *cast) {
    Value *wide = node_input(cast, 0), *half = cast->outputs[0];
    Node *producer = wide->producer;
    if (!producer || producer->graph != cast->graph || !op_has(producer, OP_ANY_FLOATS) ||
        !is_read_only_by(wide, cast))
        return;
    size_t k = 0;
    while (producer->outputs[k] != wide)
        k++;
    const Node *source = descent_of(draft, cast)->source;
    descent_of(draft, producer)->source = source ? source : descent_of(draft, producer)->source;
    node_remove(cast);
    node_set_output(producer, k, half);
    value_replace_uses(wide, half);
}

void settle_storage(Draft *draft, HalfWeights *half_weights) {
    Model *model = draft->model;
    FOR_ALL_NODES(node, model->graph)
        if (op_has(node, OP_ANY_FLOATS))
            node->schema = NULL;
    pass_widen(model, true, half_weights);
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (node->id < first_new_node && is_widening(node))
            widen_at_each_use(node);
        else if (is_narrowing(node))
            read_master_weight(draft, node);
    pass_fold(model);
    FOR_ALL_NODES(node, model->graph)
        if (is_narrowing(node))
            narrow_at_producer(draft, node);
    pass_remove_dead_code(model);
}
