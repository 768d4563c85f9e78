// Attention. A task takes a block of one head's queries from scores to result, so its scores stay
// in the cache and the whole matrix of them never exists. Keys that no query of the block may see
// are skipped. A query that may see no key at all, as padding often is, gives zeros.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/vector_math.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"
#include "ops/temporal/heads.h"

enum { IN_Q, IN_K, IN_V, IN_MASK, IN_PAST_KEY, IN_PAST_VALUE, IN_LENGTHS };
enum { OUT_Y, OUT_PRESENT_KEY, OUT_PRESENT_VALUE, OUT_SCORES };
enum { BLOCK_QUERIES = 128 };

// Numbered as qk_matmul_output_mode.
typedef enum { STAGE_PRODUCT, STAGE_MASKED, STAGE_CAPPED, STAGE_WEIGHTS } Stage;

typedef struct {
    const float *bias;  // added to the scores; null without a mask
    int64_t strides[4]; // by sample, head, query and key
    int64_t keys;       // those after these are hidden
} Mask;

typedef struct {
    Heads q, k, v, y;
    int64_t past, keys; // the number of keys from earlier calls, and in all
    float scale, softcap;
    bool is_causal;
    Mask mask;
    const int64_t *lengths; // each sample's keys before its padding; may be null
    float *shown_scores;    // null unless they are wanted
    Stage shown_stage;
    int64_t blocks; // of each head's queries
} Attention;

typedef struct {
    int64_t sample, head, position;
} Query;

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

static void read_operands(const OpCall *call, Attention *attention) {
    Heads q = heads_of("Q", call->in[IN_Q], call->node, "q_num_heads");
    Heads k = heads_of("K", call->in[IN_K], call->node, "kv_num_heads");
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
    expect_shape("nonpad_kv_seqlen", call->in[IN_LENGTHS], SHAPE(q.batch));
    *attention = (Attention){q, k, v, .past = past, .keys = past + k.length};
}

// A last dimension of 1 broadcasts; any other that is too short hides the keys past its end.
static Mask mask_layout(const Attention *attention, const Tensor *tensor) {
    Mask mask = {.keys = attention->keys};
    if (!tensor)
        return mask;
    const Shape *shape = &tensor->shape;
    if (shape->rank > 0 && shape->dims[shape->rank - 1] != 1)
        mask.keys = MIN(mask.keys, shape->dims[shape->rank - 1]);
    Shape covered = scores_shape(attention);
    covered.dims[3] = mask.keys;
    Subject subject;
    subject_open_text(&subject, "attn_mask");
    shape_strides_as(shape, &covered, mask.strides);
    subject_close(&subject);
    return mask;
}

static Attention attention_of(const OpCall *call) {
    Attention attention;
    read_operands(call, &attention);
    int64_t stage = attr_int(call->node, "qk_matmul_output_mode", STAGE_PRODUCT);
    if (stage < STAGE_PRODUCT || stage > STAGE_WEIGHTS)
        fail("qk_matmul_output_mode must be between 0 and 3, not %" PRId64, stage);
    attention.shown_stage = (Stage)stage;
    attention.mask = mask_layout(&attention, call->in[IN_MASK]);
    attention.scale = attr_float(call->node, "scale", 1 / sqrtf((float)MAX(attention.q.size, 1)));
    attention.softcap = attr_float(call->node, "softcap", 0);
    attention.is_causal = attr_int(call->node, "is_causal", 0) != 0;
    return attention;
}

static void shape_attention(const OpCall *call) {
    Attention attention = attention_of(call);
    Heads y = attention.q;
    y.size = attention.v.size;
    call->out[OUT_Y]->shape = shape_with(&y, call->in[IN_Q]->shape.rank);
    set_output_shape(call, OUT_PRESENT_KEY, cache_shape(attention.k, attention.keys));
    set_output_shape(call, OUT_PRESENT_VALUE, cache_shape(attention.v, attention.keys));
    set_output_shape(call, OUT_SCORES, scores_shape(&attention));
}

// ---- Preparing the operands

typedef struct {
    const float *past;
    Heads fresh, all;
} Cache;

static void fill_cache(void *context, int64_t begin, int64_t end) {
    const Cache *cache = context;
    int64_t past = cache->all.length - cache->fresh.length, size = cache->all.size;
    for (int64_t i = begin; i < end; i++) {
        int64_t sample = i / cache->all.heads, head = i % cache->all.heads;
        float *to = head_vector(&cache->all, sample, head, 0);
        if (past > 0)
            memcpy(to, cache->past + i * past * size, (size_t)(past * size) * sizeof *to);
        for (int64_t position = 0; position < cache->fresh.length; position++)
            memcpy(to + (past + position) * size,
                   head_vector(&cache->fresh, sample, head, position), (size_t)size * sizeof *to);
    }
}

// The past keys or values followed by the fresh ones, in `present` if that is wanted.
static Heads with_past(const OpCall *call, Heads fresh, const Tensor *past, const Tensor *present) {
    if (!past && !present)
        return fresh;
    Shape shape = cache_shape(fresh, fresh.length + (past ? past->shape.dims[2] : 0));
    Tensor all = {.shape = shape};
    int64_t count = dims_count(shape.dims, 4);
    all.data = present ? present->data : arena_buffer(call->scratch, (size_t)count, sizeof(float));
    Cache cache = {past ? past->data : NULL, fresh, heads_of("the cache", &all, NULL, NULL)};
    if (count > 0)
        parallel_for(fresh.batch * fresh.heads, grain_for(cache.all.head_stride), fill_cache,
                     &cache);
    return cache.all;
}

static const float *mask_bias(Arena *arena, const Tensor *mask) {
    if (mask->dtype == DTYPE_F32)
        return mask->data;
    int64_t count = tensor_count(mask);
    float *bias = arena_buffer(arena, (size_t)count, sizeof *bias);
    convert_elements(DTYPE_F32, bias, mask->dtype, mask->data, count);
    if (mask->dtype == DTYPE_BOOL)
        for (int64_t i = 0; i < count; i++)
            bias[i] = bias[i] != 0 ? 0 : -INFINITY;
    return bias;
}

static const int64_t *checked_lengths(const Tensor *tensor, int64_t keys) {
    const int64_t *lengths = tensor->data;
    for (int64_t i = 0; i < tensor_count(tensor); i++)
        if (lengths[i] < 0 || lengths[i] > keys)
            fail("nonpad_kv_seqlen must be between 0 and %" PRId64 ", not %" PRId64, keys,
                 lengths[i]);
    return lengths;
}

// ---- Attending

// All keys after these are hidden from the query.
static int64_t visible_keys(const Attention *attention, Query query) {
    int64_t keys = attention->mask.keys;
    if (attention->lengths)
        keys = MIN(keys, attention->lengths[query.sample]);
    return attention->is_causal ? MIN(keys, attention->past + query.position + 1) : keys;
}

static void show_stage(const Attention *attention, Stage stage, Query query, const float *scores,
                       int64_t count) {
    if (!attention->shown_scores || stage != attention->shown_stage)
        return;
    const Heads *q = &attention->q;
    int64_t row = (query.sample * q->heads + query.head) * q->length + query.position;
    for (int64_t i = 0; i < attention->keys; i++) {
        float hidden = stage == STAGE_WEIGHTS ? 0 : -INFINITY;
        attention->shown_scores[row * attention->keys + i] = i < count ? scores[i] : hidden;
    }
}

VECTORIZED static void add_mask(const Mask *mask, Query query, float *restrict scores,
                                int64_t count) {
    const float *bias = mask->bias + query.sample * mask->strides[0] +
                        query.head * mask->strides[1] + query.position * mask->strides[2];
    bool is_broadcast = mask->strides[3] == 0;
    for (int64_t i = 0; i < count; i++)
        scores[i] += is_broadcast ? bias[0] : bias[i];
}

// What the mask hides stays hidden.
VECTORIZED static void cap_scores(float *scores, int64_t count, float cap) {
    for (int64_t i = 0; i < count; i++)
        scores[i] = scores[i] == -INFINITY ? -INFINITY : cap * vector_tanh(scores[i] / cap);
}

// Turns a query's products with the first `count` keys into its weights for them.
static void weigh(const Attention *attention, Query query, float *scores, int64_t count) {
    int64_t visible = visible_keys(attention, query);
    row_scale(scores, count, attention->scale);
    show_stage(attention, STAGE_PRODUCT, query, scores, count);
    if (attention->mask.bias)
        add_mask(&attention->mask, query, scores, visible);
    show_stage(attention, STAGE_MASKED, query, scores, visible);
    if (attention->softcap > 0)
        cap_scores(scores, visible, attention->softcap);
    show_stage(attention, STAGE_CAPPED, query, scores, visible);

    float largest = row_max(scores, visible);
    double sum = row_exponentials(scores, scores, visible, largest == -INFINITY ? 0 : largest);
    row_scale(scores, visible, sum == 0 ? 0 : (float)(1 / sum));
    memset(scores + visible, 0, (size_t)(count - visible) * sizeof *scores);
    show_stage(attention, STAGE_WEIGHTS, query, scores, visible);
}

static void attend_block(const Attention *attention, Query first, int64_t rows, float *scores) {
    const Heads *q = &attention->q, *k = &attention->k, *v = &attention->v, *y = &attention->y;
    int64_t sample = first.sample, shared_head = first.head / (q->heads / k->heads);
    int64_t visible =
        visible_keys(attention, (Query){sample, first.head, first.position + rows - 1});
    int64_t columns = attention->shown_scores ? attention->keys : visible;
    matrix_multiply(&(Product){
        DTYPE_F32, rows, columns, q->size,
        .a = matrix_by_rows(head_vector(q, sample, first.head, first.position), q->position_stride),
        .b = matrix_by_columns(head_vector(k, sample, shared_head, 0), k->position_stride),
        .c = scores, .c_stride = columns});
    for (int64_t row = 0; row < rows; row++)
        weigh(attention, (Query){sample, first.head, first.position + row}, scores + row * columns,
              columns);
    matrix_multiply(&(Product){
        DTYPE_F32, rows, v->size, visible, .a = matrix_by_rows(scores, columns),
        .b = matrix_by_rows(head_vector(v, sample, shared_head, 0), v->position_stride),
        .c = head_vector(y, sample, first.head, first.position), .c_stride = y->position_stride});
}

static void attend_blocks(void *context, int64_t begin, int64_t end) {
    const Attention *attention = context;
    const Heads *q = &attention->q;
    Arena *arena = scratch_arena();
    float *scores = arena_buffer(arena, (size_t)attention->keys,
                                 (size_t)MIN(q->length, BLOCK_QUERIES) * sizeof *scores);
    for (int64_t task = begin; task < end; task++) {
        int64_t head = task / attention->blocks;
        int64_t position = task % attention->blocks * BLOCK_QUERIES;
        attend_block(attention, (Query){head / q->heads, head % q->heads, position},
                     MIN(q->length - position, BLOCK_QUERIES), scores);
    }
    arena_free(arena);
}

static void run_attention(const OpCall *call) {
    Attention attention = attention_of(call);
    const Heads *q = &attention.q;
    attention.k = with_past(call, attention.k, call->in[IN_PAST_KEY], call->out[OUT_PRESENT_KEY]);
    attention.v =
        with_past(call, attention.v, call->in[IN_PAST_VALUE], call->out[OUT_PRESENT_VALUE]);
    attention.y = heads_of("Y", call->out[OUT_Y], call->node, "q_num_heads");
    if (call->in[IN_MASK])
        attention.mask.bias = mask_bias(call->scratch, call->in[IN_MASK]);
    if (call->in[IN_LENGTHS])
        attention.lengths = checked_lengths(call->in[IN_LENGTHS], attention.keys);
    if (call->out[OUT_SCORES])
        attention.shown_scores = call->out[OUT_SCORES]->data;
    attention.blocks = (q->length + BLOCK_QUERIES - 1) / BLOCK_QUERIES;
    int64_t work = MIN(q->length, BLOCK_QUERIES) * MIN(attention.keys * q->size, INT32_MAX);
    parallel_for(q->batch * q->heads * attention.blocks, grain_for(work), attend_blocks,
                 &attention);
}

// In half, onnxruntime 1.24 fails where the scores are an output, and returns NaN where packed
// heads share their keys.
static PrecisionClass classify_attention(const Node *node) {
    bool shares_keys = attr_int(node, "q_num_heads", 0) != attr_int(node, "kv_num_heads", 0);
    return shares_keys || node_output(node, 3) ? CLASS_DENY : CLASS_FOLLOW;
}

const OpDef op_Attention = {"Attention",
                            .traits = OP_ONE_PRECISION,
                            .precision = CLASS_FOLLOW,
                            .classify = classify_attention,
                            .shape = shape_attention,
                            .run = run_attention,
                            .types = ONLY(DTYPE_F32) | INTEGERS | ONLY(DTYPE_BOOL),
                            .gradient = attention_gradient};
