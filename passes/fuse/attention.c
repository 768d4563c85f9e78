// Attention as exporters spell it out, found from its second product:
//
//     MatMul(Softmax(MatMul(q, keys) + mask), v)
//
// Constant factors may stand on q, the keys and their product, and PyTorch sets weights that are
// NaN to zero. The Transposes around it become strides.
#include <math.h>

#include "passes/fuse/fuse.h"

typedef struct {
    Value *value;
    Ints perm;           // empty for none
    const Value *factor; // what its product read in its place, which tells the type
} Operand;

typedef struct {
    const Node *last;
    const Extents *extents;
    Operand operands[ATTENTION_INPUTS];
    double scale;
    Value *computed_scale; // of one element; may be null
} Match;

// The value without its constant factors, which go into the scale.
static Value *unscaled(Match *match, Value *value) {
    Factors factors = factors_of(value, match->last);
    if (factors.count != 1 || !isnormal((float)(match->scale * factors.coefficient)))
        return value;
    match->scale *= factors.coefficient;
    return factors.items[0];
}

static Operand untransposed(const Match *match, Value *value, const Value *factor) {
    const Node *transpose = made_by(value, "Transpose", match->last);
    Ints perm = permutation_of(transpose);
    return (Operand){perm.count ? node_input(transpose, 0) : value, perm, factor};
}

// MatMul treats a vector in another way, and ranks are not known in general.
static bool has_two_axes(const Extents *extents, const Value *value, int depth) {
    const Node *node = value ? value->producer : NULL;
    if (extent_of(extents, value).rank >= 2 || permutation_of(node).count >= 2)
        return true;
    if (!node || depth == 0)
        return false;
    if (node_is(node, "RotaryEmbedding"))
        return true;
    size_t sources =
        op_has(node, OP_ELEMENTWISE) || node_is(node, "Concat") ? 2 : node_is(node, "Slice");
    for (size_t i = 0; i < sources; i++)
        if (has_two_axes(extents, node_input(node, i), depth - 1))
            return true;
    return false;
}

static const Node *before_roots(const Value *value) {
    const Node *node = before_casts(value)->producer;
    return node && node_is(node, "Sqrt") ? before_roots(node_input(node, 0)) : node;
}

// One over a whole number, with any roots. That is at most 1, so nothing overflows by it.
static bool is_inverse_size(const Value *value) {
    const Node *node = before_roots(value);
    bool divides = node && node_is(node, "Div") && is_scalar(operand_of(node, 0), 1);
    if (!divides && !(node && node_is(node, "Reciprocal")))
        return false;
    node = before_roots(node_input(node, divides));
    return node && node_is(node, "Cast") && node_input(node, 0)->type.dtype == DTYPE_I64;
}

// TorchScript computes a scale from the size of the heads, and puts it on q and on the keys. On q
// alone it spares a pass over all keys.
static Value *without_computed_scale(Match *match, Value *keys) {
    const Node *product = made_only_by(keys, "Mul", match->last);
    Extent factor = extent_of(match->extents, product ? node_input(product, 1) : NULL);
    if (!product || factor.count != 1 || factor.rank < 0 || factor.rank > 1 ||
        !is_inverse_size(node_input(product, 1)))
        return keys;
    match->computed_scale = operand_of(product, 1);
    return operand_of(product, 0);
}

static bool match_scores(Match *match, Value *scores) {
    enum { DEPTH = 6 };
    const Node *product = made_only_by(unscaled(match, scores), "MatMul", match->last);
    for (size_t i = ATTENTION_Q; product && i <= ATTENTION_KEYS; i++) {
        Value *factor = node_input(product, i), *value = unscaled(match, factor);
        if (weight_behind(factor) || !has_two_axes(match->extents, factor, DEPTH))
            return false;
        value = i == ATTENTION_KEYS ? without_computed_scale(match, value) : value;
        match->operands[i] = untransposed(match, value, factor);
        match->operands[i].value = unscaled(match, match->operands[i].value);
    }
    return product != NULL;
}

static Value *scaled(Node *user, Value *value, Value *scale) {
    Value *widened = factor_for(user, value, scale);
    Node *product = op_node_new(user->graph, user->previous, "Mul", 2, 1);
    product->name = node_label(user);
    product->provenance = user->provenance;
    node_set_input(product, 0, widened);
    node_set_input(product, 1, scale);
    node_set_output(product, 0, value_derived(user->graph, value, "scaled", scale->type));
    return product->outputs[0];
}

static bool match_masked_scores(Match *match, Value *scores) {
    const Node *add = made_only_by(scores, "Add", match->last);
    for (size_t i = 0; add && i < 2; i++) {
        Match masked = *match;
        masked.operands[ATTENTION_MASK].value = operand_of(add, 1 - i);
        if (match_scores(&masked, node_input(add, i))) {
            *match = masked;
            return true;
        }
    }
    return match_scores(match, scores);
}

// ONNX's version converter writes Reshape(Softmax(Flatten(x)), Shape(x)) for an old Softmax.
void fuse_flattened_softmax(Node *reshape, const Extents *extents) {
    const Node *softmax = node_is(reshape, "Reshape")
                              ? made_only_by(node_input(reshape, 0), "Softmax", reshape)
                              : NULL;
    const Node *flatten = softmax ? made_only_by(node_input(softmax, 0), "Flatten", reshape) : NULL;
    const Node *shape = flatten ? node_input(reshape, 1)->producer : NULL;
    if (!shape || !node_is(shape, "Shape") || shape->attributes.count ||
        operand_of(shape, 0) != operand_of(flatten, 0) ||
        (attr_int(softmax, "axis", -1) != -1 && attr_int(softmax, "axis", -1) != 1))
        return;
    int64_t axis = attr_int(flatten, "axis", 1),
            rank = extent_of(extents, node_input(flatten, 0)).rank;
    if (axis != -1 && (rank < 1 || axis != rank - 1))
        return;
    Value *x = factor_for(reshape, node_input(flatten, 0), softmax->outputs[0]);
    Node *plain = op_node_new(reshape->graph, reshape->previous, "Softmax", 1, 1);
    plain->name = node_label(softmax);
    plain->provenance = softmax->provenance;
    node_set_input(plain, 0, x);
    node_set_output(plain, 0, value_derived(reshape->graph, x, "softmax", x->type));
    Value *result = reshape->outputs[0];
    Node *cast = node_instead(reshape, op_find("", "Cast"), 1);
    attr_set_int(cast, "to", result->type.dtype);
    node_set_input(cast, 0, plain->outputs[0]);
    take_over(cast, reshape);
}

// PyTorch writes Where(IsNaN(w), 0, w).
void fuse_nan_guard(Node *where) {
    if (!node_is(where, "Where"))
        return;
    const Value *weights = operand_of(where, 2);
    const Node *softmax = made_by(weights, "Softmax", where),
               *test = node_input(where, 0)->producer;
    if (!softmax || !test || !node_is(test, "IsNaN") || operand_of(test, 0) != weights ||
        !is_scalar(node_input(where, 1), 0) || reader_count(weights) != 2)
        return;
    Node *safe = node_instead(where, &op_SafeSoftmax, 1);
    safe->provenance = softmax->provenance;
    node_set_input(safe, 0, node_input(softmax, 0));
    attr_set_int(safe, "axis", attr_int(softmax, "axis", -1));
    take_over(safe, where);
}

static void fuse_products(Node *last, const Extents *extents) {
    static const char *const PERMS[] = {"q_perm", "keys_perm", "v_perm"};
    Match match = {last, extents, .scale = 1};
    const Node *safe = made_only_by(node_input(last, 0), op_SafeSoftmax.name, last);
    const Node *softmax = safe ? safe : made_only_by(node_input(last, 0), "Softmax", last);
    if (!softmax || attr_int(softmax, "axis", -1) != -1 ||
        !match_masked_scores(&match, node_input(softmax, 0)))
        return;
    match.operands[ATTENTION_V] = untransposed(&match, node_input(last, 1), node_input(last, 1));
    Operand *q = &match.operands[ATTENTION_Q];
    q->value = match.computed_scale ? scaled(last, q->value, match.computed_scale) : q->value;
    Node *attention = node_instead(last, &op_FusedAttention, ATTENTION_INPUTS);
    for (size_t i = 0; i < ATTENTION_INPUTS; i++) {
        Operand operand = match.operands[i];
        node_set_input(attention, i,
                       operand.factor ? factor_for(last, operand.value, operand.factor)
                                      : operand.value);
        if (i < COUNT_OF(PERMS) && operand.perm.count)
            attr_set_ints(attention, PERMS[i], operand.perm.items, operand.perm.count);
    }
    attr_set_float(attention, "scale", (float)match.scale);
    attr_set_int(attention, "zeroes_nan", safe != NULL);
    take_over(attention, last);
}

static void fuse_transpose(Node *transpose) {
    const Node *attention =
        made_only_by(node_input(transpose, 0), op_FusedAttention.name, transpose);
    Ints perm = permutation_of(transpose);
    if (!attention || !perm.count || attr_find(attention, "y_perm"))
        return;
    Node *fused = extension_of(attention, transpose);
    attr_set_ints(fused, "y_perm", perm.items, perm.count);
    take_over(fused, transpose);
}

void fuse_attention(Node *node, const Extents *extents) {
    if (node_is(node, "MatMul"))
        fuse_products(node, extents);
    else if (node_is(node, "Transpose"))
        fuse_transpose(node);
}
