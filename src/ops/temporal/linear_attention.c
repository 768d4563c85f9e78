// LinearAttention: each head keeps a matrix from keys to values, which every token decays, updates
// and reads. The columns of that state never meet, so a task takes a strip of them through all the
// tokens, in the cache.
#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/temporal/heads.h"

enum { IN_QUERY, IN_KEY, IN_VALUE, IN_PAST_STATE, IN_DECAY, IN_BETA };
enum { OUT_Y, OUT_PRESENT_STATE, OUT_STATES };
enum { STRIP = 32, TOKENS_PER_CHECK = 256 };

typedef struct {
    const OpCall *call;
    Heads q, k, v, y; // there is a state for each head of v
    // Without data if the update rule has none. A head's decay has one element, or one for each
    // element of the key. Its beta has one, and all heads may share it.
    Heads decay, beta;
    float scale;
    int64_t strips; // of a state
} LinearAttention;

// ---- Shapes

static Heads packed_heads(const Heads *like, int64_t heads, int64_t size) {
    return (Heads){NULL,
                   like->batch,
                   heads,
                   like->length,
                   size,
                   size,
                   dims_count((int64_t[]){heads, size}, 2)};
}

static Shape packed_shape(Heads heads) {
    return SHAPE(heads.batch, heads.length, heads.position_stride);
}

static Shape state_shape(const LinearAttention *attention) {
    const Heads *v = &attention->v;
    return SHAPE(v->batch, v->heads, attention->k.size, v->size);
}

static Heads read_heads(const OpCall *call, size_t input, const char *name, const char *attribute) {
    expect_rank(name, call->in[input], 3);
    Heads heads = heads_of(name, call->in[input], call->node, attribute);
    if (heads.size == 0)
        fail("%s has no features", name);
    return heads;
}

static void read_operands(const OpCall *call, LinearAttention *attention) {
    bool has_value_heads = attr_int(call->node, "v_num_heads", 0) != 0;
    Heads q = read_heads(call, IN_QUERY, "query", "q_num_heads");
    Heads k = read_heads(call, IN_KEY, "key", "kv_num_heads");
    Heads v = read_heads(call, IN_VALUE, "value", has_value_heads ? "v_num_heads" : "kv_num_heads");
    expect_shape("key", call->in[IN_KEY], packed_shape(packed_heads(&q, k.heads, q.size)));
    expect_shape("value", call->in[IN_VALUE], packed_shape(packed_heads(&q, v.heads, v.size)));
    if (q.heads % k.heads != 0)
        fail("%" PRId64 " query heads do not divide among %" PRId64 " key heads", q.heads, k.heads);
    if (has_value_heads && (q.heads != k.heads || v.heads % k.heads != 0))
        fail(
            "v_num_heads must be a multiple of kv_num_heads, and q_num_heads equal to it, but they "
            "are %" PRId64 ", %" PRId64 " and %" PRId64,
            v.heads, k.heads, q.heads);
    *attention = (LinearAttention){call, q, k, v, packed_heads(&q, MAX(q.heads, v.heads), v.size)};
    expect_shape("past_state", call->in[IN_PAST_STATE], state_shape(attention));
}

// An input that the update rule either needs or forbids, in one of two layouts.
static Heads read_gate(const Tensor *gate, const char *name, const char *rule, bool is_needed,
                       Heads usual, Heads other) {
    if (is_needed != (gate != NULL))
        fail("update_rule '%s' %s input %s", rule, is_needed ? "needs the" : "takes no", name);
    if (!gate)
        return usual;
    Shape shapes[] = {packed_shape(usual), packed_shape(other)};
    if (!shape_equal(&gate->shape, &shapes[0]) && !shape_equal(&gate->shape, &shapes[1]))
        fail("%s must have shape %s or %s, not %s", name, shape_text(&shapes[0]).chars,
             shape_text(&shapes[1]).chars, shape_text(&gate->shape).chars);
    Heads heads = shape_equal(&gate->shape, &shapes[0]) ? usual : other;
    heads.data = gate->data;
    return heads;
}

static LinearAttention attention_of(const OpCall *call) {
    enum { GATED_DELTA, GATED, DELTA };
    static const char *const RULES[] = {"gated_delta", "gated", "delta", "linear", NULL};
    LinearAttention attention;
    read_operands(call, &attention);
    const Heads *v = &attention.v;
    int rule = attr_choice(call->node, "update_rule", RULES);
    Heads by_head = packed_heads(v, v->heads, 1);
    attention.decay =
        read_gate(call->in[IN_DECAY], "decay", RULES[rule], rule == GATED_DELTA || rule == GATED,
                  by_head, packed_heads(v, v->heads, attention.k.size));
    attention.beta =
        read_gate(call->in[IN_BETA], "beta", RULES[rule], rule == GATED_DELTA || rule == DELTA,
                  by_head, packed_heads(v, 1, 1));
    float scale = attr_float(call->node, "scale", 0);
    attention.scale = scale != 0 ? scale : 1 / sqrtf((float)attention.k.size);
    attention.strips = (v->size + STRIP - 1) / STRIP;
    return attention;
}

static void shape_linear_attention(const OpCall *call) {
    LinearAttention attention = attention_of(call);
    const Heads *v = &attention.v;
    set_output_shape(call, OUT_Y, packed_shape(attention.y));
    set_output_shape(call, OUT_PRESENT_STATE, state_shape(&attention));
    set_output_shape(call, OUT_STATES,
                     SHAPE(v->batch, v->length, v->heads, attention.k.size, v->size));
}

// ---- The recurrence

// Some columns of one head's state. Its rows are padded with columns that nothing reads.
typedef struct {
    int64_t sample, head, column, width, rows;
    float (*state)[STRIP];
    float *decays; // the factor of each row
} Strip;

// The vector that one of `count` heads reads. Neighbours share it where there are fewer.
INLINED const float *shared_vector(const Heads *heads, const Strip *strip, int64_t head,
                                   int64_t count, int64_t token) {
    return head_vector(heads, strip->sample, head / (count / heads->heads), token);
}

// sums = the state's rows, each weighted by its element of x and by its factor, if there are any.
INLINED void combine_rows(float *restrict sums, const Strip *strip, const float *x,
                          const float *factors) {
    float lanes[STRIP] = {0};
    for (int64_t i = 0; i < strip->rows; i++) {
        float weight = factors ? x[i] * factors[i] : x[i];
#pragma omp simd
        for (int j = 0; j < STRIP; j++)
            lanes[j] += weight * strip->state[i][j];
    }
    memcpy(sums, lanes, sizeof lanes);
}

INLINED void find_decays(const Heads *decay, const Strip *strip, int64_t token) {
    const float *logarithms = head_vector(decay, strip->sample, strip->head, token);
    float *restrict decays = strip->decays;
    for (int64_t i = 0; i < decay->size; i++)
        decays[i] = vector_exp(logarithms[i]);
    float shared = decays[0];
    for (int64_t i = decay->size; i < strip->rows; i++)
        decays[i] = shared;
}

INLINED void update(const LinearAttention *attention, const Strip *strip, int64_t token) {
    int64_t heads = attention->v.heads;
    const float *key = shared_vector(&attention->k, strip, strip->head, heads, token);
    float value[STRIP] = {0};
    memcpy(value, head_vector(&attention->v, strip->sample, strip->head, token) + strip->column,
           (size_t)strip->width * sizeof(float));
    if (attention->decay.data)
        find_decays(&attention->decay, strip, token);
    if (attention->beta.data) {
        float beta = *shared_vector(&attention->beta, strip, strip->head, heads, token);
        float recalled[STRIP];
        combine_rows(recalled, strip, key, strip->decays);
        for (int j = 0; j < STRIP; j++)
            value[j] = beta * (value[j] - recalled[j]);
    }
    for (int64_t i = 0; i < strip->rows; i++) {
        float *restrict row = strip->state[i], decay = strip->decays[i], weight = key[i];
#pragma omp simd
        for (int j = 0; j < STRIP; j++)
            row[j] = decay * row[j] + weight * value[j];
    }
}

INLINED void answer_queries(const LinearAttention *attention, const Strip *strip, int64_t token) {
    int64_t heads = attention->y.heads, group = heads / attention->v.heads;
    for (int64_t head = strip->head * group; head < (strip->head + 1) * group; head++) {
        float sums[STRIP];
        combine_rows(sums, strip, shared_vector(&attention->q, strip, head, heads, token), NULL);
        float *y = head_vector(&attention->y, strip->sample, head, token) + strip->column;
        for (int64_t j = 0; j < strip->width; j++)
            y[j] = attention->scale * sums[j];
    }
}

// Copies between the strip and a tensor of states, in which `moment` counts those of all heads.
INLINED void move_state(const LinearAttention *attention, const Strip *strip, const Tensor *states,
                        int64_t moment, bool stores) {
    const Heads *v = &attention->v;
    for (int64_t i = 0; states && i < strip->rows; i++) {
        float *row = (float *)states->data + strip->column +
                     ((moment * v->heads + strip->head) * strip->rows + i) * v->size;
        memcpy(stores ? row : strip->state[i], stores ? strip->state[i] : row,
               (size_t)strip->width * sizeof(float));
    }
}

VECTORIZED static void run_strips(void *context, int64_t begin, int64_t end) {
    const LinearAttention *attention = context;
    const OpCall *call = attention->call;
    const Heads *v = &attention->v;
    Arena *arena = scratch_arena();
    Strip strip = {.rows = attention->k.size};
    strip.state = arena_buffer(arena, (size_t)strip.rows, sizeof *strip.state);
    strip.decays = floats_new(arena, strip.rows);
    for (int64_t i = 0; i < strip.rows; i++)
        strip.decays[i] = 1;
    for (int64_t task = begin; task < end; task++) {
        strip.sample = task / attention->strips / v->heads;
        strip.head = task / attention->strips % v->heads;
        strip.column = task % attention->strips * STRIP;
        strip.width = MIN(v->size - strip.column, STRIP);
        memset(strip.state, 0, (size_t)strip.rows * sizeof *strip.state);
        move_state(attention, &strip, call->in[IN_PAST_STATE], strip.sample, false);
        for (int64_t token = 0; token < v->length; token++) {
            if (token % TOKENS_PER_CHECK == 0)
                budget_check();
            update(attention, &strip, token);
            if (attention->y.data)
                answer_queries(attention, &strip, token);
            move_state(attention, &strip, call->out[OUT_STATES], strip.sample * v->length + token,
                       true);
        }
        move_state(attention, &strip, call->out[OUT_PRESENT_STATE], strip.sample, true);
    }
    arena_free(arena);
}

static void run_linear_attention(const OpCall *call) {
    LinearAttention attention = attention_of(call);
    attention.y.data = call->out[OUT_Y] ? call->out[OUT_Y]->data : NULL;
    const Heads *v = &attention.v;
    parallel_for(v->batch * v->heads * attention.strips,
                 grain_for((v->length + 1) * attention.k.size * STRIP), run_strips, &attention);
}

// Like CumSum, it sums over all earlier tokens and normalises nothing. A half state would also be
// rounded again at every call, which in decoding is every token. Without a past state, the states
// that it gives have the query's type.
const OpDef op_LinearAttention = {"LinearAttention", .precision = CLASS_DENY,
                                  .result = {.like = INPUT(IN_QUERY)},
                                  .shape = shape_linear_attention, .run = run_linear_attention};
