// The standard Attention, as a task for fused/attend.h. A query that may see no key at all, as
// padding often is, gives zeros. The softmax is in fp32, or in fp64 if an operand is.
#include "ops/temporal/attention.h"

#include <math.h>

#include "ops/floats.h"
#include "ops/gradient.h"
#include "ops/movement/kv_cache.h"
#include "ops/temporal/heads.h"

// The gradient operator has these inputs and then dy, and an output for each float input.
enum { IN_Q, IN_K, IN_V, IN_MASK, IN_PAST_KEY, IN_PAST_VALUE, IN_LENGTHS, IN_DY };
enum { OUT_Y, OUT_PRESENT_KEY, OUT_PRESENT_VALUE, OUT_SCORES };

typedef struct {
    Heads q, k, v;      // their shapes
    int64_t past, keys; // the number of keys from earlier calls, and in all
    int64_t group;      // of query heads that share their keys and values
    DType dtype;        // of the scores
    View mask;          // its shape and strides, by sample, head, query and key
} Attention;

// ---- Shapes

static Shape shape_with(const Heads *heads, int rank) {
    if (rank == 4)
        return SHAPE(heads->batch, heads->heads, heads->length, heads->size);
    int64_t features = dims_count((int64_t[]){heads->heads, heads->size}, 2);
    return SHAPE(heads->batch, heads->length, features);
}

static Shape cache_shape(Heads heads, int64_t length) {
    heads.length = length;
    return shape_with(&heads, 4);
}

static Shape scores_shape(const Attention *attention) {
    return SHAPE(attention->q.batch, attention->q.heads, attention->q.length, attention->keys);
}

// Before version 25, a node may count the heads that the shape tells too.
static Heads counted_heads(const char *name, const Tensor *tensor, const Node *node,
                           const char *attribute) {
    Heads heads = heads_of(name, tensor, node, attribute);
    int64_t stated = attr_int(node, attribute, 0);
    if (stated != 0 && stated != heads.heads)
        fail("%s is %" PRId64 ", but %s has %" PRId64 " heads", attribute, stated, name,
             heads.heads);
    return heads;
}

static void read_operands(const OpCall *call, Attention *attention) {
    Heads q = counted_heads("Q", call->in[IN_Q], call->node, "q_num_heads");
    Heads k = counted_heads("K", call->in[IN_K], call->node, "kv_num_heads");
    Heads v = heads_of("V", call->in[IN_V], call->node, "kv_num_heads");
    int rank = call->in[IN_Q]->shape.rank;
    expect_shape("K", call->in[IN_K],
                 shape_with(&(Heads){NULL, q.batch, k.heads, k.length, q.size}, rank));
    expect_shape("V", call->in[IN_V],
                 shape_with(&(Heads){NULL, q.batch, k.heads, k.length, v.size}, rank));
    if (k.heads == 0 || q.heads % k.heads != 0)
        fail("%" PRId64 " query heads do not divide among %" PRId64 " key heads", q.heads, k.heads);

    const Tensor *past_key = call->in[IN_PAST_KEY], *past_value = call->in[IN_PAST_VALUE];
    if (!past_key != !past_value)
        fail("past_key and past_value must be given together");
    if (past_key)
        expect_rank("past_key", past_key, 4);
    int64_t past = past_key ? past_key->shape.dims[2] : 0;
    expect_shape("past_key", past_key, cache_shape(k, past));
    expect_shape("past_value", past_value, cache_shape(v, past));
    if (past_key && call->in[IN_LENGTHS])
        fail("nonpad_kv_seqlen is for a cache that is kept outside the node, so it cannot be given "
             "with past_key and past_value");
    expect_shape("nonpad_kv_seqlen", call->in[IN_LENGTHS], SHAPE(q.batch));
    bool is_fp64 = call->in[IN_Q]->dtype == DTYPE_F64 || call->in[IN_V]->dtype == DTYPE_F64;
    *attention = (Attention){
        q, k, v, past, past + k.length, q.heads / k.heads, is_fp64 ? DTYPE_F64 : DTYPE_F32};
}

// A last dimension of 1 broadcasts; any other that is too short hides the keys past its end.
static View mask_layout(const Attention *attention, const Tensor *tensor) {
    View mask = {.dtype = attention->dtype, scores_shape(attention)};
    const Shape *shape = tensor ? &tensor->shape : &(Shape){0};
    if (shape->rank > 0 && shape->dims[shape->rank - 1] != 1)
        mask.shape.dims[3] = MIN(attention->keys, shape->dims[shape->rank - 1]);
    Subject subject;
    subject_open_text(&subject, "attn_mask");
    shape_strides_as(shape, &mask.shape, mask.strides);
    subject_close(&subject);
    return mask;
}

static ScoreStage shown_stage(const Node *node) {
    int64_t stage = attr_int(node, "qk_matmul_output_mode", STAGE_PRODUCT);
    if (stage < STAGE_PRODUCT || stage > STAGE_WEIGHTS)
        fail("qk_matmul_output_mode must be between 0 and 3, not %" PRId64, stage);
    return (ScoreStage)stage;
}

static int64_t window_size(const Node *node, const char *name) {
    int64_t size = attr_int(node, name, UNBOUNDED);
    if (size < UNBOUNDED)
        fail("%s must be at least 0, or -1 for no bound, not %" PRId64, name, size);
    return size;
}

static Window window_of(const Node *node) {
    int64_t right = window_size(node, "right_window_size");
    return (Window){window_size(node, "left_window_size"),
                    attr_int(node, "is_causal", 0) ? 0 : right};
}

DType stated_softmax_type(const Node *node) {
    DType dtype = dtype_from_onnx(attr_int(node, "softmax_precision", DTYPE_UNKNOWN));
    if (dtype && !dtype_in(dtype, FLOATS))
        fail("softmax_precision must be fp16, bf16, fp32 or fp64, not %s", dtype_name(dtype));
    return dtype;
}

static Attention attention_of(const OpCall *call) {
    Attention attention;
    read_operands(call, &attention);
    shown_stage(call->node);
    window_of(call->node);
    stated_softmax_type(call->node);
    attention.mask = mask_layout(&attention, call->in[IN_MASK]);
    return attention;
}

void shape_attention(const OpCall *call) {
    Attention attention = attention_of(call);
    Heads y = attention.q;
    y.size = attention.v.size;
    call->out[OUT_Y]->shape = shape_with(&y, call->in[IN_Q]->shape.rank);
    set_output_shape(call, OUT_PRESENT_KEY, cache_shape(attention.k, attention.keys));
    set_output_shape(call, OUT_PRESENT_VALUE, cache_shape(attention.v, attention.keys));
    set_output_shape(call, OUT_SCORES, scores_shape(&attention));
}

// ---- The task. Its stack is [sample, key head, query head of those that share it].

// The view of a tensor as [sample, head, position, element].
static View by_head(const OpCall *call, View view, const char *attribute) {
    if (view.shape.rank == 4)
        return view;
    Heads heads = heads_of("", &(Tensor){.shape = view.shape}, call->node, attribute);
    const int64_t *strides = view.strides;
    return (View){view.data,
                  view.dtype,
                  cache_shape(heads, heads.length),
                  {strides[0], heads.size * strides[2], strides[1], strides[2]}};
}

// A null tensor gives no data.
static View heads_view(const OpCall *call, const Tensor *tensor, const char *attribute) {
    return tensor ? by_head(call, view_of(tensor), attribute) : (View){.shape.rank = 4};
}

static View stacked(const Attention *attention, View view, bool is_shared) {
    view.shape.dims[1] = attention->q.heads;
    return view_grouped(view, attention->group, is_shared);
}

// From views of q, of all keys and of all values, and the mask's data.
static void stack_operands(const Attention *attention, const View *heads, void *mask, View *views) {
    View keys = view_permuted(&heads[IN_K], (const int64_t[]){0, 1, 3, 2});
    views[ATTENTION_Q] = stacked(attention, heads[IN_Q], false);
    views[ATTENTION_KEYS] = stacked(attention, keys, true);
    views[ATTENTION_V] = stacked(attention, heads[IN_V], true);
    views[ATTENTION_MASK] = stacked(attention, attention->mask, false);
    views[ATTENTION_MASK].data = mask;
}

static View joined_cache(const OpCall *call, const Attention *attention, size_t which,
                         DType dtype) {
    return view_new(call->scratch, dtype,
                    cache_shape(which == IN_K ? attention->k : attention->v, attention->keys));
}

// The past keys or values followed by the fresh ones. They also go to `present`, unless it is null.
static View with_past(const OpCall *call, const Attention *attention, size_t which, View fresh,
                      const Tensor *present) {
    const Tensor *past = call->in[which - IN_K + IN_PAST_KEY];
    DType dtype = past && past->dtype != fresh.dtype ? DTYPE_F32 : fresh.dtype;
    View all = present ? append_entries(present, past, fresh, 2, NULL) : fresh;
    if (present && (present->strided || present->dtype == dtype))
        return all;
    if (attention->past == 0)
        return fresh;
    all = joined_cache(call, attention, which, dtype);
    return append_entries(&(Tensor){TENSOR_DENSE, dtype, all.shape, all.data}, past, fresh, 2,
                          NULL);
}

// Sets the views of all keys and all values. Heads that they repeat make the groups larger.
static void view_keys_and_values(const OpCall *call, Attention *attention, Tensor *const *presents,
                                 View *heads) {
    if (presents[0] || presents[1] || attention->past)
        for (size_t i = IN_K; i <= IN_V; i++)
            heads[i] = view_of_strided(call->scratch, call->in[i]);
    else
        attention->group *=
            view_repeated_heads(call->scratch, call->in[IN_K], call->in[IN_V], heads + IN_K);
    for (size_t i = IN_K; i <= IN_V; i++)
        heads[i] = with_past(call, attention, i, by_head(call, heads[i], "kv_num_heads"),
                             presents[i - IN_K]);
}

static void *mask_bias(Arena *arena, const Tensor *mask, DType dtype) {
    if (!mask)
        return NULL;
    View bias = view_of(mask);
    if (mask->dtype == DTYPE_BOOL) {
        bias = view_new(arena, DTYPE_F32, mask->shape);
        for (int64_t i = 0, count = tensor_count(mask); i < count; i++)
            ((float *)bias.data)[i] = ((const uint8_t *)mask->data)[i] ? 0 : -INFINITY;
    }
    return view_converted(arena, bias, dtype).data;
}

static const int64_t *checked_lengths(const Tensor *tensor, int64_t keys) {
    const int64_t *lengths = tensor ? tensor->data : NULL;
    for (int64_t i = 0; tensor && i < tensor_count(tensor); i++)
        if (lengths[i] < 0 || lengths[i] > keys)
            fail("nonpad_kv_seqlen must be between 0 and %" PRId64 ", not %" PRId64, keys,
                 lengths[i]);
    return lengths;
}

static AttentionTask task_of(const OpCall *call, Attention *attention, const Tensor *y,
                             Tensor *const *presents) {
    const Node *node = call->node;
    View heads[IN_MASK] = {heads_view(call, call->in[IN_Q], "q_num_heads")};
    view_keys_and_values(call, attention, presents, heads);
    AttentionTask task = {call,
                          attention->dtype,
                          .y = stacked(attention, heads_view(call, y, "q_num_heads"), false),
                          .scale = attr_find(node, "scale")
                                       ? attr_float(node, "scale", 0)
                                       : 1 / sqrt((double)MAX(attention->q.size, 1)),
                          .softcap = attr_float(node, "softcap", 0),
                          .nan_rule = ZERO_IF_ALL_HIDDEN,
                          .window = window_of(node),
                          .past = attention->past,
                          .lengths = checked_lengths(call->in[IN_LENGTHS], attention->keys)};
    for (size_t i = IN_Q; task.dtype == DTYPE_F64 && i <= IN_V; i++)
        heads[i] = view_converted(call->scratch, heads[i], DTYPE_F64);
    stack_operands(attention, heads, mask_bias(call->scratch, call->in[IN_MASK], task.dtype),
                   task.operands);
    return task;
}

AttentionTask attention_task(const OpCall *call) {
    Attention attention = attention_of(call);
    AttentionTask task = task_of(call, &attention, call->out[OUT_Y], call->out + OUT_PRESENT_KEY);
    task.shown = stacked(&attention, heads_view(call, call->out[OUT_SCORES], NULL), false);
    task.shown_stage = shown_stage(call->node);
    return task;
}

static void run_attention(const OpCall *call) {
    AttentionTask task = attention_task(call);
    attend(&task);
}

// ---- The gradient

static void shape_gradients(const OpCall *call) {
    for (size_t i = IN_Q; i <= IN_PAST_VALUE; i++)
        if (call->out[i])
            call->out[i]->shape = call->in[i]->shape;
}

static void run_gradients(const OpCall *call) {
    Attention attention = attention_of(call);
    AttentionTask task = task_of(call, &attention, call->in[IN_DY], (Tensor *[2]){NULL});
    View fresh[IN_MASK], heads[IN_MASK], gradients[ATTENTION_INPUTS];
    for (size_t i = IN_Q; i <= IN_V; i++) {
        fresh[i] = heads_view(call, call->out[i], i == IN_Q ? "q_num_heads" : "kv_num_heads");
        heads[i] =
            i != IN_Q && attention.past ? joined_cache(call, &attention, i, DTYPE_F32) : fresh[i];
    }
    stack_operands(&attention, heads, call->out[IN_MASK] ? call->out[IN_MASK]->data : NULL,
                   gradients);
    if (call->out[IN_MASK])
        gradients[ATTENTION_MASK].dtype = call->out[IN_MASK]->dtype;
    attend_backward(&task, gradients);
    for (size_t i = IN_K; attention.past && i <= IN_V; i++) {
        View past = heads_view(call, call->out[i - IN_K + IN_PAST_KEY], NULL);
        View later = view_slice(heads[i], 2, attention.past, attention.k.length);
        if (past.data)
            view_copy(&past, &heads[i]);
        if (fresh[i].data)
            view_copy(&fresh[i], &later);
    }
}

#define FACTORS (INPUT(IN_Q) | INPUT(IN_K) | INPUT(IN_V))

static const OpDef op_AttentionGrad = {AMPC_OP("AttentionGrad", "AAAcaabA", "aaaaaa"),
                                       .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                       .factor_inputs = FACTORS | INPUT(IN_DY),
                                       .shape = shape_gradients,
                                       .run = run_gradients,
                                       .types = RUNNABLE & ~ONLY(DTYPE_F64)};

static void attention_gradient(Backward *b) {
    Value **x = b->x;
    Node *grad =
        emit_like(b, &op_AttentionGrad, VALUES(x[0], x[1], x[2], x[3], x[4], x[5], x[6], b->dy));
    for (size_t i = IN_Q; i <= IN_PAST_VALUE; i++)
        give_output(b, i, grad, i);
}

// In half, onnxruntime 1.24 fails where the scores are an output, and returns NaN where packed
// heads share their keys.
static PrecisionClass classify_attention(const Node *node) {
    bool shares_keys = attr_int(node, "q_num_heads", 0) != attr_int(node, "kv_num_heads", 0);
    return shares_keys || node_output(node, 3) ? CLASS_DENY : CLASS_FOLLOW;
}

const OpDef op_Attention = {"Attention",
                            .traits = OP_ONE_PRECISION | OP_ANY_FLOATS | OP_MULTIPLIES,
                            .factor_inputs = FACTORS,
                            .strided_inputs = INPUT(IN_K) | INPUT(IN_V),
                            .pasts = {0, INPUT(IN_PAST_KEY), INPUT(IN_PAST_VALUE)},
                            .precision = CLASS_FOLLOW,
                            .classify = classify_attention,
                            .mask_inputs = INPUT(IN_MASK),
                            .inner_precision = "softmax_precision",
                            .shape = shape_attention,
                            .run = run_attention,
                            .gradient = attention_gradient};
