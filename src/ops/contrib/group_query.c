// onnxruntime's GroupQueryAttention. Its cache is a buffer, of which each row fills its own length,
// so the standard Attention reads it as a cache that is kept outside the node.
#include <math.h>

#include "ops/contrib/expansion.h"
#include "ops/movement/kv_cache.h"

// clang-format off
enum {
    QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_POSITIONS, TOTAL_LENGTH, COS, SIN, POSITIONS,
    SCORE_BIAS, SINKS, FIRST_UNSUPPORTED
};
// clang-format on
enum { OUT_SCORES = 3 };

typedef struct {
    Expansion *e;
    int32_t heads, kv_heads;
    Value *tokens, *total; // the new ones, and all in the longest row: each a list of one
    Value *is_prompt;
    Value *starts, *ends; // of each row's new tokens, as columns
    Value *places;        // of those tokens in the buffer
} Step;

static Value *swap_heads_and_tokens(Expansion *e, Value *x) {
    return with_ints(PART(e, "Transpose", x), "perm", (Ints){(int64_t[]){0, 2, 1, 3}, 4});
}

static Value *by_head(Expansion *e, Value *x, int64_t heads) {
    return swap_heads_and_tokens(e, PART(e, "Reshape", x, PART_INTS(e, 0, 0, heads, -1)));
}

static void split_heads(const Step *step, Value *qkv[3]) {
    Expansion *e = step->e;
    if (!e->x[KEY] != !e->x[VALUE])
        fail("key and value must be given together");
    const int64_t counts[] = {step->heads, step->kv_heads, step->kv_heads};
    memcpy(qkv, e->x, 3 * sizeof *qkv);
    if (!e->x[KEY]) {
        Value *size = PART(e, "Div", part_size(e, e->x[QUERY], 2),
                           PART_INTS(e, counts[0] + counts[1] + counts[2]));
        Value *sizes = PART(e, "Mul", size, part_constant(e, DTYPE_I64, SHAPE(3), counts));
        part_split_in_three(e, e->x[QUERY], sizes, qkv);
    }
    for (size_t i = QUERY; i <= VALUE; i++)
        qkv[i] = by_head(e, qkv[i], counts[i]);
}

static Value *as_int64(Expansion *e, size_t input, Value *shape) {
    return PART(e, "Reshape", part_cast(e, e->x[input], DTYPE_I64), shape);
}

// A first prompt starts at 0 in every row, and may be padded on the right.
static Step step_new(Expansion *e) {
    Step step = {e, (int32_t)attr_int(e->node, "num_heads", 0),
                 (int32_t)attr_int(e->node, "kv_num_heads", 0)};
    step.tokens = part_size(e, e->x[QUERY], 1);
    step.total = as_int64(e, TOTAL_LENGTH, PART_INTS(e, 1));
    step.is_prompt = PART(e, "Equal", step.tokens, step.total);
    step.ends = PART(e, "Add", as_int64(e, LAST_POSITIONS, PART_INTS(e, -1, 1)), PART_INTS(e, 1));
    step.starts =
        PART(e, "Where", step.is_prompt, PART_INTS(e, 0), PART(e, "Sub", step.ends, step.tokens));
    step.places = PART(e, "Add", step.starts, part_count_to(e, step.tokens));
    return step;
}

static Value *rotated(const Step *step, Value *x) {
    Expansion *e = step->e;
    Value *positions = step->places;
    if (e->x[POSITIONS]) { // of which a prompt takes only the first
        Value *first = part_pick(e, part_pick(e, e->x[POSITIONS], 0, 0), 0, 0);
        positions =
            PART(e, "Where", step->is_prompt, PART(e, "Add", first, positions), e->x[POSITIONS]);
    }
    Value *y =
        with_int(PART(e, "RotaryEmbedding", x, e->x[COS], e->x[SIN], positions), "fits_table", 1);
    return with_int(y, "interleaved", attr_int(e->node, "rotary_interleaved", 0));
}

static Value *padded(Expansion *e, Value *x, int64_t axis, Value *before, Value *after) {
    Value *pads = with_int(PART(e, "Concat", before, after), "axis", 0);
    return PART(e, "Pad", x, pads, NULL, PART_INTS(e, axis));
}

static Value *appended(const Step *step, Value *past, Value *fresh) {
    Expansion *e = step->e;
    if (attr_int(e->node, "only_prompts", 0)) // which training sets
        return fresh;
    Value *none = PART_INTS(e, 0);
    if (!past)
        past = PART(e, "Slice", fresh, none, none, PART_INTS(e, 2));
    return with_int(add_part(e, &op_Append, VALUES(past, fresh, step->starts, step->total)), "axis",
                    2);
}

static Value *hidden_unless(Expansion *e, Value *is_seen) {
    return PART(e, "Where", is_seen, part_scalar(e, DTYPE_F32, 0),
                part_scalar(e, DTYPE_F32, -INFINITY));
}

// It hides a prompt's padding from the padding's own queries. It covers the total length alone.
static Value *score_bias(const Step *step) {
    Expansion *e = step->e;
    Value *ends = PART(e, "Unsqueeze", step->ends, PART_INTS(e, 1, 2));
    Value *padding = hidden_unless(e, PART(e, "Less", part_count_to(e, step->total), ends));
    return part_plus(e, padding, part_cast(e, e->x[SCORE_BIAS], DTYPE_F32));
}

// A sink takes a share of each softmax and adds nothing to the result. It becomes a first key of
// zeros whose score is all bias. The window would hide that key, so it joins the bias too.
static Value *with_sink(const Step *step, Value *bias, int64_t window) {
    Expansion *e = step->e;
    if (window > 0) {
        Value *queries = PART(e, "Unsqueeze", step->places, PART_INTS(e, 1, 3));
        Value *distances = PART(e, "Sub", queries, part_count_to(e, step->total));
        bias = PART(e, "Add", bias,
                    hidden_unless(e, PART(e, "Less", distances, PART_INTS(e, window))));
    }
    bias = padded(e, bias, 3, PART_INTS(e, 1), PART_INTS(e, 0));
    if (!e->x[SINKS])
        return bias;
    Value *sinks = PART(e, "Reshape", part_cast(e, e->x[SINKS], DTYPE_F32), PART_INTS(e, -1, 1, 1));
    return PART(e, "Add", bias, padded(e, sinks, 2, PART_INTS(e, 0), step->total));
}

static Value *attended(const Step *step, Value *q, Value *keys, Value *values) {
    Expansion *e = step->e;
    int64_t window = attr_int(e->node, "local_window_size", -1);
    Value *lengths =
        PART(e, "Add", PART(e, "Squeeze", step->starts, PART_INTS(e, 1)), step->tokens);
    Value *bias = score_bias(step);
    if (e->x[SINKS] || attr_int(e->node, "smooth_softmax", 0) == 1) {
        bias = with_sink(step, bias, window);
        keys = padded(e, keys, 2, PART_INTS(e, 1), PART_INTS(e, 0));
        values = padded(e, values, 2, PART_INTS(e, 1), PART_INTS(e, 0));
        lengths = PART(e, "Add", lengths, PART_INTS(e, 1));
        window = -1;
    }
    Value *y =
        with_int(PART(e, "Attention", q, keys, values, bias, NULL, NULL, lengths), "is_causal", 1);
    with_int(y, "left_window_size", window > 0 ? window - 1 : -1);
    with_float(y, "softcap", attr_float(e->node, "softcap", 0));
    float scale = attr_float(e->node, "scale", 0);
    return scale == 0 ? y : with_float(y, "scale", scale);
}

static void expand_group_query(Expansion *e) {
    Step step = step_new(e);
    Value *qkv[3];
    split_heads(&step, qkv);
    if (attr_int(e->node, "do_rotary", 0) == 1) {
        if (!e->x[COS] || !e->x[SIN])
            fail("do_rotary needs cos_cache and sin_cache");
        qkv[QUERY] = rotated(&step, qkv[QUERY]);
        qkv[KEY] = rotated(&step, qkv[KEY]);
    }
    for (size_t i = KEY; i <= VALUE; i++)
        e->y[i] = appended(&step, e->x[i - KEY + PAST_KEY], qkv[i]);
    Value *y = swap_heads_and_tokens(e, attended(&step, qkv[QUERY], e->y[KEY], e->y[VALUE]));
    e->y[0] = PART(e, "Reshape", y, PART_INTS(e, 0, 0, -1));
}

static const char *group_query_lacks(const Node *node) {
    const Value *past = node_input(node, PAST_KEY);
    if (past && past->type.dtype != node_input(node, QUERY)->type.dtype)
        return "a cache of another type than its queries";
    for (size_t i = FIRST_UNSUPPORTED; i < node->input_count; i++)
        if (node_input(node, i))
            return "an input after head_sink";
    if (attr_int(node, "sliding_window_cache", 0))
        return "sliding_window_cache";
    if (attr_int(node, "local_window_size", -1) == 0)
        return "an empty window";
    return !attr_int(node, "causal", 1)       ? "causal=0"
           : is_output_used(node, OUT_SCORES) ? "its scores as an output"
                                              : NULL;
}

const OpDef op_contrib_GroupQueryAttention = {CONTRIB_OP("GroupQueryAttention"),
                                              .traits = OP_ONE_PRECISION,
                                              .precision = CLASS_ALLOW,
                                              .bias_inputs = INPUT(SCORE_BIAS) | INPUT(SINKS),
                                              .mask_inputs = INPUT(SCORE_BIAS),
                                              .result = {.like = INPUT(QUERY)},
                                              .expand = expand_group_query,
                                              .lacks = group_query_lacks,
                                              .fixed_inputs = INPUT(COS) | INPUT(SIN)};
