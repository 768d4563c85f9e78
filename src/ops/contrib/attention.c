// onnxruntime's Attention, which includes the projections, and its MultiHeadAttention.
#include <math.h>

#include "ops/contrib/expansion.h"
#include "ops/contrib/key_mask.h"
#include "ops/fused/attend.h"

// The first three are [batch, tokens, features]. The others may be null.
typedef struct {
    Value *qkv[3], *past[2], *mask, *bias;
    bool has_own_keys; // whose number may differ from the queries'
} Operands;

// The mask adds a finite number, so that a query which may see no key sees them all.
static Value *score_bias(Expansion *e, const Operands *in) {
    if (!in->mask)
        return in->bias;
    Value *keys = part_plus(e, part_size(e, in->qkv[1], 1),
                            in->past[0] ? part_size(e, in->past[0], 2) : NULL);
    Value *sizes =
        PART(e, "Concat", part_size(e, in->qkv[0], 0), part_size(e, in->qkv[0], 1), keys);
    Value *is_hidden = add_part(e, &op_HiddenKeys, VALUES(in->mask, with_int(sizes, "axis", 0)));
    Value *fill = part_scalar(e, DTYPE_F32, attr_float(e->node, "mask_filter_value", -10000));
    Value *added =
        PART(e, "Where", with_type(is_hidden, DTYPE_BOOL), fill, part_scalar(e, DTYPE_F32, 0));
    return part_plus(e, added, part_cast(e, in->bias, DTYPE_F32));
}

// Without a past there may be more keys than queries, and then the last query sees them all.
static Value *causal_bias(Expansion *e, const Operands *in) {
    Value *queries = part_size(e, in->qkv[0], 1);
    Value *places = PART(e, "Unsqueeze", part_count_to(e, queries), PART_INTS(e, 1));
    Value *is_later = PART(e, "Greater", part_count_to(e, part_size(e, in->qkv[1], 1)), places);
    Value *is_early = PART(e, "Less", places, PART(e, "Sub", queries, PART_INTS(e, 1)));
    return PART(e, "Where", PART(e, "And", is_later, is_early),
                part_scalar(e, DTYPE_F32, -INFINITY), part_scalar(e, DTYPE_F32, 0));
}

static Value *attended(Expansion *e, const Operands *in) {
    bool is_causal = attr_int(e->node, "unidirectional", 0) == 1;
    Value *bias = score_bias(e, in);
    if (is_causal && in->has_own_keys && !in->past[0]) {
        bias = part_plus(e, causal_bias(e, in), part_cast(e, bias, DTYPE_F32));
        is_causal = false;
    }
    Value *y =
        PART(e, "Attention", in->qkv[0], in->qkv[1], in->qkv[2], bias, in->past[0], in->past[1]);
    with_int(y, "q_num_heads", attr_int(e->node, "num_heads", 0));
    with_int(y, "kv_num_heads", attr_int(e->node, "num_heads", 0));
    with_int(y, "is_causal", is_causal);
    float scale = attr_float(e->node, "scale", 0);
    return scale == 0 ? y : with_float(y, "scale", scale);
}

// ---- Attention

enum { IN_X, IN_WEIGHTS, IN_BIAS, IN_MASK, IN_PAST, IN_SCORE_BIAS, IN_SHARED_LENGTH };

// GPT-NeoX's angles, as [1, tokens, pairs].
static Value *rotary_angles(Expansion *e, const Operands *in) {
    const double base = 10000;
    int64_t stated = attr_int(e->node, "rotary_embedding_dim", 0);
    Value *pairs =
        stated ? PART_INTS(e, stated / 2)
               : PART(e, "Div", part_size(e, in->qkv[0], 2),
                      PART_INTS(e, 2 * (int64_t)(int32_t)attr_int(e->node, "num_heads", 0)));
    Value *shares = PART(e, "Div", part_cast(e, part_count_to(e, pairs), DTYPE_F32),
                         part_cast(e, pairs, DTYPE_F32));
    Value *speeds = PART(e, "Exp", PART(e, "Mul", shares, part_scalar(e, DTYPE_F32, -log(base))));
    Value *positions = part_plus(e, part_count_to(e, part_size(e, in->qkv[0], 1)),
                                 in->past[0] ? part_size(e, in->past[0], 2) : NULL);
    Value *column = PART(e, "Unsqueeze", positions, PART_INTS(e, 0, 2));
    return PART(e, "Mul", part_cast(e, column, DTYPE_F32), speeds);
}

static void rotate(Expansion *e, Operands *in) {
    Value *angles = rotary_angles(e, in);
    Value *cosines = part_cast(e, PART(e, "Cos", angles), e->dtype);
    Value *sines = part_cast(e, PART(e, "Sin", angles), e->dtype);
    for (size_t i = 0; i < 2; i++)
        in->qkv[i] =
            with_like_attributes(e, PART(e, "RotaryEmbedding", in->qkv[i], cosines, sines));
}

static void expand_attention(Expansion *e) {
    Operands in = {.mask = e->x[IN_MASK], .bias = e->x[IN_SCORE_BIAS]};
    Ints sizes = attr_ints(e->node, "qkv_hidden_sizes");
    part_split_in_three(
        e, part_plus(e, PART(e, "MatMul", e->x[IN_X], e->x[IN_WEIGHTS]), e->x[IN_BIAS]),
        sizes.count ? part_constant(e, DTYPE_I64, SHAPE((int64_t)sizes.count), sizes.items) : NULL,
        in.qkv);
    for (int i = 0; e->x[IN_PAST] && i < 2; i++)
        in.past[i] = part_pick(e, e->x[IN_PAST], 0, i);
    if (attr_int(e->node, "do_rotary", 0))
        rotate(e, &in);
    e->y[0] = attended(e, &in);
    if (!is_output_used(e->node, 1))
        return;
    Value *keys = PART(e, "Unsqueeze", next_result(e, e->y[0], 1), PART_INTS(e, 0));
    Value *values = PART(e, "Unsqueeze", next_result(e, e->y[0], 2), PART_INTS(e, 0));
    e->y[1] = with_int(PART(e, "Concat", keys, values), "axis", 0);
}

// Only onnxruntime's own BeamSearch and GreedySearch feed such a node.
static const char SHARED_BUFFER[] = "one buffer for its past and its present";

static const char *attention_lacks(const Node *node) {
    return attr_int(node, "past_present_share_buffer", 0) ? SHARED_BUFFER : NULL;
}

const OpDef op_contrib_Attention = {CONTRIB_OP("Attention"),
                                    .precision = CLASS_ALLOW,
                                    .bias_inputs = INPUT(IN_BIAS) | INPUT(IN_SCORE_BIAS),
                                    .mask_inputs = INPUT(IN_SCORE_BIAS),
                                    .expand = expand_attention,
                                    .lacks = attention_lacks};

// ---- MultiHeadAttention

enum { QUERY, KEY, VALUE, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, SHARED_LENGTH, BEAMS };
enum { OUT_SCORES = 3 };

// One of the tensors that are packed as [batch, tokens, heads, tensors, size].
static Value *unpacked(Expansion *e, Value *packed, int64_t index) {
    return PART(e, "Reshape", part_pick(e, packed, 3, index), PART_INTS(e, 0, 0, -1));
}

// Keys and values may come as [batch, heads, tokens, size]. The usual form counts as one head.
static Value *by_token(Expansion *e, Value *x) {
    Value *between = with_int(with_int(PART(e, "Shape", x), "start", 1), "end", -2);
    Value *batch = part_size(e, x, 0), *heads = PART(e, "ReduceProd", between);
    Value *tokens = part_size(e, x, -2), *size = part_size(e, x, -1);
    Value *by_head = part_reshape(e, x, VALUES(batch, heads, tokens, size));
    Value *moved =
        with_ints(PART(e, "Transpose", by_head), "perm", (Ints){(int64_t[]){0, 2, 1, 3}, 4});
    return part_reshape(e, moved, VALUES(batch, tokens, PART(e, "Mul", heads, size)));
}

// Keys and values that come by head are from a cache, and have their bias already.
static void add_biases(Expansion *e, Operands *in) {
    Value *sizes = PART(e, "Concat", part_size(e, in->qkv[QUERY], 2), part_size(e, in->qkv[KEY], 2),
                        part_size(e, in->qkv[VALUE], 2));
    Value *biases[3];
    part_split_in_three(e, e->x[BIAS], with_int(sizes, "axis", 0), biases);
    for (size_t i = QUERY; i <= VALUE; i++) {
        if (i != QUERY && e->x[VALUE]) {
            Value *rank = PART(e, "Size", PART(e, "Shape", e->x[i]));
            biases[i] = PART(e, "Where", PART(e, "Equal", rank, part_scalar(e, DTYPE_I64, 4)),
                             part_scalar(e, e->dtype, 0), biases[i]);
        }
        in->qkv[i] = PART(e, "Add", in->qkv[i], biases[i]);
    }
}

static void expand_multi_head(Expansion *e) {
    Value **x = e->x;
    if (x[VALUE] && !x[KEY])
        fail("it has a value, but no key");
    Operands in = {.past = {x[PAST_KEY], x[PAST_VALUE]},
                   .mask = x[MASK],
                   .bias = x[SCORE_BIAS],
                   .has_own_keys = x[KEY] != NULL};
    in.qkv[QUERY] = x[KEY] ? x[QUERY] : unpacked(e, x[QUERY], QUERY);
    for (int i = KEY; i <= VALUE; i++)
        in.qkv[i] = x[VALUE] ? by_token(e, x[i])
                    : x[KEY] ? unpacked(e, x[KEY], i - KEY)
                             : unpacked(e, x[QUERY], i);
    if (x[BIAS])
        add_biases(e, &in);
    e->y[0] = with_int(attended(e, &in), "qk_matmul_output_mode", STAGE_MASKED);
    for (size_t k = 1; k <= OUT_SCORES; k++)
        e->y[k] = is_output_used(e->node, k) ? next_result(e, e->y[0], k) : NULL;
}

static const char *multi_head_lacks(const Node *node) {
    return node_input(node, SHARED_LENGTH) || node_input(node, BEAMS) ? SHARED_BUFFER : NULL;
}

const OpDef op_contrib_MultiHeadAttention = {CONTRIB_OP("MultiHeadAttention"),
                                             .precision = CLASS_ALLOW,
                                             .bias_inputs = INPUT(BIAS) | INPUT(SCORE_BIAS),
                                             .mask_inputs = INPUT(SCORE_BIAS),
                                             .result = {.like = INPUT(QUERY)},
                                             .expand = expand_multi_head,
                                             .lacks = multi_head_lacks};
