// The second half of lowering types, where half tensors are to be stored as that.
//
// Needs: a typed graph with explicit Casts, and without dead code.
// Leaves: no Cast that a neighbouring kernel can do as it reads or writes, and no widened tensor
// that outlives the node it was widened for. So what a backward pass keeps is the half copy.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/passes.h"

static bool casts(const Node *node, DTypeSet from, DTypeSet to) {
    return node && node_is(node, "Cast") && !op_has(node, OP_UNREAD) &&
           dtype_in(node_input(node, 0)->type.dtype, from) &&
           dtype_in(node->outputs[0]->type.dtype, to);
}

static bool is_widening(const Node *node) {
    return casts(node, HALVES, ONLY(DTYPE_F32));
}

static bool is_narrowing(const Node *node) {
    return casts(node, ONLY(DTYPE_F32), HALVES);
}

// Whether no other node reads more of the value than its shape.
static bool is_read_only_by(const Value *value, const Node *node) {
    FOR_USES(use, value)
        if (use->node != node && !op_has(use->node, OP_SHAPE_ONLY))
            return false;
    return true;
}

// ---- Elements are rearranged as halves. But rows are picked from a table before they are rounded.

static bool may_change_type(const Node *node) {
    return node && op_has(node, OP_REARRANGES) && !node_is(node, "Expand") &&
           !node_is(node, "Tile") && !node->provenance.is_exact;
}

static void postpone_cast(Node *node) {
    const Node *cast = node_input(node, 0) ? node_input(node, 0)->producer : NULL;
    if (!(may_change_type(node) && is_widening(cast)) &&
        !(node_is(node, "Gather") && is_narrowing(cast) && node_input(cast, 0)->trained))
        return;
    Value *operand = node_input(cast, 0);
    node_set_input(node, 0, operand);
    Node *later = op_node_new(node->graph, node, "Cast", 1, 1);
    attr_set_int(later, "to", node->outputs[0]->type.dtype);
    node_interpose(node, 0, later, dtype_name(operand->type.dtype))->type = operand->type;
    later->provenance = is_widening(cast) ? cast->provenance : node->provenance;
}

static void hasten_cast(Node *cast) {
    while (is_narrowing(cast)) {
        Value *wide = node_input(cast, 0), *half = cast->outputs[0];
        Node *mover = wide->producer;
        if (!may_change_type(mover) || mover->graph != cast->graph || !is_read_only_by(wide, cast))
            return;
        Provenance provenance = cast->provenance;
        node_remove(cast);
        cast = cast_new(mover->graph, mover->previous, node_input(mover, 0), half->type.dtype);
        cast->provenance = provenance;
        node_set_input(mover, 0, cast->outputs[0]);
        node_set_output(mover, 0, half);
        value_replace_uses(wide, half);
    }
}

void move_casts(Model *model) {
    FOR_ALL_NODES(node, model->graph)
        hasten_cast(node);
    FOR_ALL_NODES(node, model->graph)
        postpone_cast(node);
}

// ---- Kernels convert as they read and write.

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

// Rounding a trained scale or bias would save nothing, and would hide its small steps.
static void skip_needless_rounding(Node *cast) {
    Value *wide = node_input(cast, 0);
    for (Use *use = cast->outputs[0]->uses, *next; use; use = next) {
        next = use->next;
        if (op_has(use->node, OP_SHAPE_ONLY) ||
            (wide->trained && op_has(use->node, OP_ANY_FLOATS) &&
             !input_in(use_index(use), use->node->def->factor_inputs)))
            use_set(use, wide);
    }
}

// The producer takes over the rounding, and with it the blame for an overflow.
static void narrow_at_producer(Node *cast) {
    Value *wide = node_input(cast, 0), *half = cast->outputs[0];
    Node *producer = wide->producer;
    if (!producer || producer->graph != cast->graph || !op_has(producer, OP_ANY_FLOATS) ||
        !is_read_only_by(wide, cast))
        return;
    size_t k = 0;
    while (producer->outputs[k] != wide)
        k++;
    if (cast->provenance.source)
        producer->provenance.source = cast->provenance.source;
    node_remove(cast);
    node_set_output(producer, k, half);
    value_replace_uses(wide, half);
}

void absorb_casts(Model *model) {
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (node->id < first_new_node && is_widening(node))
            widen_at_each_use(node);
        else if (is_narrowing(node))
            skip_needless_rounding(node);
    pass_remove_dead_code(model);
    FOR_ALL_NODES(node, model->graph)
        if (is_narrowing(node))
            narrow_at_producer(node);
}
