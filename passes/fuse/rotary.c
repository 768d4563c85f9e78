// A rotary embedding as Llama's code spells it, found from its Add:
//
//     x * cos + Concat(-x[..., split:], x[..., :split]) * sin
#include "passes/fuse/fuse.h"

static bool is_number(const Value *value, int64_t least, int64_t most) {
    Ints list = ints_of(value);
    return list.count == 1 && list.items[0] >= least && list.items[0] <= most;
}

// The Slice that makes the value, if that cuts x's last axis alone.
static const Node *slice_of(const Value *value, const Value *x, const Extents *extents,
                            const Node *user) {
    enum { AXES = 3, STEPS };
    const Node *slice = made_only_by(value, "Slice", user);
    if (!slice || operand_of(slice, 0) != x ||
        (node_input(slice, STEPS) && !is_number(node_input(slice, STEPS), 1, 1)))
        return NULL;
    int last = extent_of(extents, x).rank - 1;
    return is_number(node_input(slice, AXES), -1, -1) ||
                   (last >= 0 && is_number(node_input(slice, AXES), last, last))
               ? slice
               : NULL;
}

static const Value *before_views(const Value *value) {
    while (value->producer && op_has(value->producer, OP_VIEW))
        value = node_input(value->producer, 0);
    return value;
}

// Exporters give the bound its axis once for each Slice.
static bool are_equal(const Value *a, const Value *b) {
    a = before_views(a);
    b = before_views(b);
    Ints list = ints_of(a);
    return a == b || (list.count == 1 && is_number(b, list.items[0], list.items[0]));
}

// The split, if the value is x with its two parts swapped and the one that comes first negated.
static Value *split_of(const Value *value, const Value *x, const Extents *extents,
                       const Node *user) {
    enum { STARTS = 1, ENDS };
    const Node *concat = made_only_by(value, "Concat", user);
    if (!concat || concat->input_count != 2)
        return NULL;
    int64_t axis = attr_int(concat, "axis", 0), last = extent_of(extents, x).rank - 1;
    const Node *neg = made_only_by(node_input(concat, 0), "Neg", user);
    const Node *upper = neg ? slice_of(node_input(neg, 0), x, extents, user) : NULL;
    const Node *lower = slice_of(node_input(concat, 1), x, extents, user);
    if ((axis != -1 && (axis != last || last < 0)) || !upper || !lower ||
        !is_number(node_input(lower, STARTS), 0, 0) ||
        !is_number(node_input(upper, ENDS), INT32_MAX, INT64_MAX))
        return NULL;
    Value *split = node_input(upper, STARTS);
    return split->type.dtype == DTYPE_I64 && are_equal(split, node_input(lower, ENDS)) ? split
                                                                                       : NULL;
}

void fuse_rotary(Node *add, const Extents *extents) {
    for (size_t order = 0; order < 8 && node_is(add, "Add"); order++) {
        size_t side = order & 1, i = order >> 1 & 1, j = order >> 2;
        const Node *plain = made_only_by(node_input(add, side), "Mul", add);
        const Node *turned = made_only_by(node_input(add, 1 - side), "Mul", add);
        if (!plain || !turned)
            return;
        Value *x = operand_of(plain, i), *split = split_of(node_input(turned, j), x, extents, add);
        if (!split)
            continue;
        Node *rotary = node_instead(add, &op_FusedRotary, ROTARY_INPUTS);
        node_set_input(rotary, ROTARY_X, x);
        node_set_input(rotary, ROTARY_COS, operand_of(plain, 1 - i));
        node_set_input(rotary, ROTARY_SIN, operand_of(turned, 1 - j));
        node_set_input(rotary, ROTARY_SPLIT, split);
        take_over(rotary, add);
        return;
    }
}
