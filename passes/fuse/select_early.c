// A classifier reads only the first or the last token of its encoder's result. So the nodes before
// that which treat each token alone, such as the last feed-forward block, need no other token.
//
// Needs: a fused model.
// Leaves: a Slice at each input of such a group of nodes. The node that selects stays as it is, and
// finds one position left. The first and the last position are also right for an operand that is
// broadcast along the axis, so no size has to be known.
#include "passes/fuse/fuse.h"
#include "passes/passes.h"

typedef struct {
    int axis; // from the end, so negative
    bool is_last;
} Position;

typedef struct {
    Arena *arena;
    Extents extents;
    Position position;
    VEC(Node *) members;
    // By id, the selecting node that each was last looked at for.
    const Node **selector_of_member, **selector_of_count;
    size_t *uses_left; // by value id: those outside the group
} Selection;

static bool is_one_number(const Value *value, int64_t *number) {
    const Literal *literal = constant_of(value);
    if (!literal || literal->count != 1 || literal->dtype != DTYPE_I64)
        return false;
    literal_read(literal, 0, 1, number);
    return true;
}

static bool slices_one_end(const Node *node, int64_t *axis, int64_t *start) {
    int64_t end = 0, step = 1;
    return node_is(node, "Slice") && is_one_number(node_input(node, 1), start) &&
           is_one_number(node_input(node, 2), &end) && is_one_number(node_input(node, 3), axis) &&
           (!node_input(node, 4) || is_one_number(node_input(node, 4), &step)) && step == 1 &&
           (*start == 0 ? end == 1 : end >= INT32_MAX);
}

// Whether the node reads nothing of its input 0 but one end of an axis other than the last.
static bool selects_one_end(const Extents *extents, const Node *node, Position *position) {
    int64_t axis = 0, index = 0;
    if (node_is(node, "Gather") && is_one_number(node_input(node, 1), &index))
        axis = attr_int(node, "axis", 0);
    else if (!slices_one_end(node, &axis, &index))
        return false;
    int rank = extent_of(extents, node_input(node, 0)).rank;
    axis -= axis >= 0 ? rank : 0;
    *position = (Position){(int)axis, index == -1};
    return rank > 0 && axis >= -rank && axis < -1 && (index == 0 || index == -1);
}

// The inputs that have the positions of the node's result; none if it mixes positions.
static InputSet positionwise_inputs(const Node *node) {
    if (node->output_count != 1 || op_has(node, OP_RANDOM | OP_UNREAD))
        return 0;
    const Literal *weights =
        node->def == &op_FusedMatMul ? weight_behind(node_input(node, LAYER_WEIGHTS)) : NULL;
    if (weights && weights->rank == 2 && !attr_int(node, "transA", 0))
        return INPUT(LAYER_X) | INPUT(LAYER_RESIDUAL);
    bool is_norm = node->def == &op_FusedNorm && attr_int(node, "axis", -1) == -1;
    return is_norm || op_has(node, OP_ELEMENTWISE) ? ALL_INPUTS : 0;
}

// The rank of such an input, and 0 for any other. It is negative if it is unknown.
static int rank_at(const Selection *selection, const Node *node, size_t i) {
    const Value *value = input_in(i, positionwise_inputs(node)) ? node_input(node, i) : NULL;
    return value ? extent_of(&selection->extents, value).rank : 0;
}

static bool has_axis_at(const Selection *selection, const Node *node, size_t i) {
    return rank_at(selection, node, i) >= -selection->position.axis;
}

static bool can_join(const Selection *selection, const Node *node) {
    bool has_axis = false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (rank_at(selection, node, i) < 0)
            return false;
        has_axis |= has_axis_at(selection, node, i);
    }
    return has_axis;
}

// Notes one more use of the value inside the group, which its producer joins with the last.
static void reach(Selection *selection, const Value *value, const Node *selector) {
    if (!value->producer || value->id >= selection->extents.count)
        return;
    if (selection->selector_of_count[value->id] != selector) {
        selection->selector_of_count[value->id] = selector;
        selection->uses_left[value->id] = 0;
        FOR_USES(use, value)
            selection->uses_left[value->id]++;
    }
    if (--selection->uses_left[value->id] > 0 || !can_join(selection, value->producer))
        return;
    selection->selector_of_member[value->id] = selector;
    PUSH(selection->arena, selection->members, value->producer);
}

// Returns whether the group has a product, without which there is little to gain.
static bool find_group(Selection *selection, const Node *selector) {
    bool has_product = false;
    selection->members.count = 0;
    reach(selection, node_input(selector, 0), selector);
    for (size_t k = 0; k < selection->members.count; k++) {
        const Node *node = selection->members.items[k];
        has_product |= node->def == &op_FusedMatMul;
        for (size_t i = 0; i < node->input_count; i++)
            if (has_axis_at(selection, node, i))
                reach(selection, node_input(node, i), selector);
    }
    return has_product;
}

static void slice_input(Node *user, size_t i, Position position) {
    Value *whole = node_input(user, i);
    Graph *graph = user->graph;
    const int64_t settings[] = {position.is_last ? -1 : 0, position.is_last ? INT64_MAX : 1,
                                position.axis};
    Node *slice = op_node_new(graph, user->previous, "Slice", 1 + COUNT_OF(settings), 1);
    slice->name = node_label(user);
    slice->provenance = user->provenance;
    node_set_input(slice, 0, whole);
    for (size_t k = 0; k < COUNT_OF(settings); k++) {
        const Literal *literal =
            literal_new(graph->model->arena, DTYPE_I64, 1, &(int64_t){1}, &settings[k]);
        node_set_input(slice, 1 + k, initializer_derived(graph, whole, "position", literal));
    }
    node_set_output(slice, 0, value_derived(graph, whole, "selected", whole->type));
    node_set_input(user, i, slice->outputs[0]);
}

static void narrow_group(const Selection *selection, const Node *selector) {
    for (size_t k = 0; k < selection->members.count; k++) {
        Node *node = selection->members.items[k];
        for (size_t i = 0; i < node->input_count; i++)
            if (has_axis_at(selection, node, i) &&
                (node_input(node, i)->id >= selection->extents.count ||
                 selection->selector_of_member[node_input(node, i)->id] != selector))
                slice_input(node, i, selection->position);
    }
}

void pass_select_early(Model *model) {
    Arena *scratch = scratch_arena();
    Selection selection = {scratch, infer_extents(scratch, model),
                           .selector_of_member =
                               NEW_ARRAY(scratch, const Node *, model->value_count),
                           NEW_ARRAY(scratch, const Node *, model->value_count),
                           NEW_ARRAY(scratch, size_t, model->value_count)};
    FOR_NODES(node, model->graph)
        if (reads_elements(node) &&
            selects_one_end(&selection.extents, node, &selection.position) &&
            find_group(&selection, node))
            narrow_group(&selection, node);
    arena_free(scratch);
}
