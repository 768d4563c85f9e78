// Attention in a training graph. Its weights are never stored: the backward pass computes them
// again, a block of one head's queries at a time.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"
#include "ops/temporal/heads.h"

// The gradient operator has Attention's inputs and then dy, and an output for each float input.
enum { IN_Q, IN_K, IN_V, IN_MASK, IN_PAST_KEY, IN_PAST_VALUE, IN_LENGTHS, IN_DY };
enum { BLOCK_QUERIES = 128 };

typedef struct {
    const OpCall *call;
    Heads q, k, v, y; // their shapes alone
    int64_t past, keys;
    float scale, softcap;
    bool is_causal;
    const float *mask; // added to the scores; may be null
    int64_t mask_strides[4], mask_keys;
} Job;

// One thread's place and buffers. All matrices are fp32 and dense.
typedef struct {
    int64_t sample, head, first, rows; // of the queries
    float *q, *k, *v, *weights, *y;
    float *slopes, *dscores, *dk, *dv;
} Block;

static const float *mask_of(const OpCall *call) {
    const Tensor *mask = call->in[IN_MASK];
    float *bias = (float *)floats_of(call->scratch, mask);
    for (int64_t i = 0, count = tensor_count(mask); mask->dtype == DTYPE_BOOL && i < count; i++)
        bias[i] = bias[i] != 0 ? 0 : -INFINITY;
    return bias;
}

static Job job_of(const OpCall *call) {
    const Node *node = call->node;
    Job job = {call, heads_of("Q", call->in[IN_Q], node, "q_num_heads"),
               heads_of("K", call->in[IN_K], node, "kv_num_heads"),
               heads_of("V", call->in[IN_V], node, "kv_num_heads")};
    job.y = job.q;
    job.y.size = job.v.size;
    bool is_packed = call->in[IN_Q]->shape.rank == 3;
    job.y.head_stride = job.y.size * (is_packed ? 1 : job.y.length);
    job.y.position_stride = job.y.size * (is_packed ? job.y.heads : 1);
    job.past = call->in[IN_PAST_KEY] ? call->in[IN_PAST_KEY]->shape.dims[2] : 0;
    job.mask_keys = job.keys = job.past + job.k.length;
    job.scale = attr_float(node, "scale", 1 / sqrtf((float)MAX(job.q.size, 1)));
    job.softcap = attr_float(node, "softcap", 0);
    job.is_causal = attr_int(node, "is_causal", 0) != 0;
    const Shape *mask = call->in[IN_MASK] ? &call->in[IN_MASK]->shape : NULL;
    if (mask && mask->rank > 0 && mask->dims[mask->rank - 1] != 1)
        job.mask_keys = mask->dims[mask->rank - 1];
    if (mask)
        shape_strides_as(mask, &SHAPE(job.q.batch, job.q.heads, job.q.length, job.mask_keys),
                         job.mask_strides);
    return job;
}

// Copies vectors of one head between a tensor and a buffer. Does nothing for a null tensor.
static void move_vectors(const Tensor *tensor, const Heads *heads, const Block *at, float *buffer,
                         bool loads) {
    int64_t first = at->sample * heads->heads * heads->length * heads->size +
                    at->head * heads->head_stride + at->first * heads->position_stride;
    int64_t runs = heads->position_stride == heads->size ? 1 : at->rows;
    for (int64_t i = 0; tensor && i < runs; i++) {
        int64_t run = at->rows * heads->size / runs;
        if (loads)
            floats_copy(buffer + i * run, tensor, first + i * heads->position_stride, run);
        else
            floats_write(tensor, first + i * heads->position_stride, run, buffer + i * run);
    }
}

// The same for all the keys or values of a head, the past ones first.
static void move_memory(const Job *job, const Tensor *const *tensors, size_t which, Block at,
                        float *buffer, bool loads) {
    const Heads *heads = which == IN_K ? &job->k : &job->v;
    const Tensor *past = tensors[which - IN_K + IN_PAST_KEY];
    at.first = 0;
    at.rows = job->past;
    if (past) {
        Heads cache = heads_of("the cache", past, job->call->node, "kv_num_heads");
        move_vectors(past, &cache, &at, buffer, loads);
    }
    at.rows = heads->length;
    move_vectors(tensors[which], heads, &at, buffer + job->past * heads->size, loads);
}

static int64_t visible_keys(const Job *job, int64_t sample, int64_t position) {
    int64_t keys = job->mask_keys;
    if (job->call->in[IN_LENGTHS])
        keys = MIN(keys, MAX(tensor_int(job->call->in[IN_LENGTHS], sample), 0));
    return job->is_causal ? MIN(keys, job->past + position + 1) : keys;
}

// Turns one query's products into its weights. `slopes` get the derivative of the cap.
VECTORIZED static void weigh_row(const Job *job, const Block *block, int64_t row) {
    int64_t position = block->first + row, count = visible_keys(job, block->sample, position);
    float *restrict scores = block->weights + row * job->keys, scale = job->scale,
                    cap = job->softcap;
    const int64_t *strides = job->mask_strides;
    const float *mask = job->mask ? job->mask + block->sample * strides[0] +
                                        block->head * strides[1] + position * strides[2]
                                  : &(float){0};
    bool is_uniform = strides[3] == 0;
    for (int64_t i = 0; i < count; i++)
        scores[i] = scores[i] * scale + (is_uniform ? mask[0] : mask[i]);
    for (int64_t i = 0; cap > 0 && i < job->keys; i++) {
        float ratio = i < count ? vector_tanh(scores[i] / cap) : 0;
        block->slopes[row * job->keys + i] = 1 - ratio * ratio;
        scores[i] = scores[i] == -INFINITY ? -INFINITY : cap * ratio;
    }
    float largest = row_max(scores, count);
    double sum = row_exponentials(scores, scores, count, largest == -INFINITY ? 0 : largest);
    row_scale(scores, count, sum == 0 ? 0 : (float)(1 / sum));
    memset(scores + count, 0, (size_t)(job->keys - count) * sizeof *scores);
}

static void multiply(float *c, int64_t m, int64_t n, int64_t k, Matrix a, Matrix b,
                     bool accumulate) {
    matrix_multiply(&(Product){DTYPE_F32, m, n, k, a, b, c, n, accumulate});
}

static void weigh(const Job *job, const Block *block) {
    int64_t size = job->q.size;
    move_vectors(job->call->in[IN_Q], &job->q, block, block->q, true);
    multiply(block->weights, block->rows, job->keys, size, matrix_by_rows(block->q, size),
             matrix_by_columns(block->k, size), false);
    for (int64_t row = 0; row < block->rows; row++)
        weigh_row(job, block, row);
}

static void attend(const Job *job, const Block *block) {
    multiply(block->y, block->rows, job->v.size, job->keys,
             matrix_by_rows(block->weights, job->keys), matrix_by_rows(block->v, job->v.size),
             false);
    move_vectors(job->call->out[0], &job->y, block, block->y, false);
}

// From the gradient of a query's weights to that of its products.
VECTORIZED static void unweigh_row(const Job *job, const Block *block, int64_t row) {
    int64_t keys = job->keys;
    float *restrict gradient = block->dscores + row * keys;
    const float *weights = block->weights + row * keys;
    float mean = (float)floats_centered_dot(gradient, 0, weights, 0, keys);
    for (int64_t i = 0; i < keys; i++)
        gradient[i] = (gradient[i] - mean) * weights[i];
    for (int64_t i = 0; job->softcap > 0 && i < keys; i++)
        gradient[i] *= block->slopes[row * keys + i];
    int64_t query =
        (block->sample * job->q.heads + block->head) * job->q.length + block->first + row;
    if (job->call->out[IN_MASK])
        floats_write(job->call->out[IN_MASK], query * job->mask_keys, job->mask_keys, gradient);
    row_scale(gradient, keys, job->scale);
}

static void differentiate(const Job *job, const Block *block) {
    int64_t rows = block->rows, keys = job->keys, size = job->q.size, value_size = job->v.size;
    Matrix dy = matrix_by_rows(block->y, value_size);
    move_vectors(job->call->in[IN_DY], &job->y, block, block->y, true);
    multiply(block->dv, keys, value_size, rows, matrix_by_columns(block->weights, keys), dy, true);
    multiply(block->dscores, rows, keys, value_size, dy, matrix_by_columns(block->v, value_size),
             false);
    for (int64_t row = 0; row < rows; row++)
        unweigh_row(job, block, row);
    multiply(block->dk, keys, size, rows, matrix_by_columns(block->dscores, keys),
             matrix_by_rows(block->q, size), true);
    multiply(block->q, rows, size, keys, matrix_by_rows(block->dscores, keys),
             matrix_by_rows(block->k, size), false);
    move_vectors(job->call->out[IN_Q], &job->q, block, block->q, false);
}

// All the queries that share one head of keys.
static void run_group(const Job *job, Block block) {
    const OpCall *call = job->call;
    const Block memory = block;
    int64_t group = job->q.heads / job->k.heads;
    move_memory(job, call->in, IN_K, memory, block.k, true);
    move_memory(job, call->in, IN_V, memory, block.v, true);
    if (call->in[IN_DY]) {
        memset(block.dk, 0, (size_t)(job->keys * job->k.size) * sizeof(float));
        memset(block.dv, 0, (size_t)(job->keys * job->v.size) * sizeof(float));
    }
    for (block.head = memory.head * group; block.head < (memory.head + 1) * group; block.head++)
        for (block.first = 0; block.first < job->q.length; block.first += BLOCK_QUERIES) {
            block.rows = MIN(job->q.length - block.first, BLOCK_QUERIES);
            weigh(job, &block);
            (call->in[IN_DY] ? differentiate : attend)(job, &block);
        }
    if (call->in[IN_DY]) {
        move_memory(job, (const Tensor *const *)call->out, IN_K, memory, block.dk, false);
        move_memory(job, (const Tensor *const *)call->out, IN_V, memory, block.dv, false);
    }
}

static void run_groups(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    Arena *arena = scratch_arena();
    int64_t rows = MIN(job->q.length, BLOCK_QUERIES), keys = job->keys;
    Block block = {.q = floats_new(arena, rows * job->q.size),
                   .y = floats_new(arena, rows * job->v.size),
                   .k = floats_new(arena, keys * job->k.size),
                   .dk = floats_new(arena, keys * job->k.size),
                   .v = floats_new(arena, keys * job->v.size),
                   .dv = floats_new(arena, keys * job->v.size),
                   .weights = floats_new(arena, rows * keys),
                   .dscores = floats_new(arena, rows * keys),
                   .slopes = floats_new(arena, job->softcap > 0 ? rows * keys : 0)};
    for (int64_t task = begin; task < end; task++) {
        block.sample = task / job->k.heads;
        block.head = task % job->k.heads;
        run_group(job, block);
    }
    arena_free(arena);
}

static void attention_run(const OpCall *call) {
    Job job = job_of(call);
    job.mask = call->in[IN_MASK] ? mask_of(call) : NULL;
    parallel_for(job.k.batch * job.k.heads,
                 grain_for(product_work(job.q.length, job.keys, job.q.size)), run_groups, &job);
}

static void attend_shape(const OpCall *call) {
    op_find("", "Attention")->shape(call);
}

const OpDef op_Attend = {"Attend", .traits = OP_ANY_FLOATS, .shape = attend_shape,
                         .run = attention_run, .gradient = attention_gradient};

static void attention_grad_shape(const OpCall *call) {
    Job job = job_of(call);
    for (size_t i = IN_Q; i <= IN_PAST_VALUE; i++)
        if (call->out[i])
            call->out[i]->shape = call->in[i]->shape;
    set_output_shape(call, IN_MASK, SHAPE(job.q.batch, job.q.heads, job.q.length, job.mask_keys));
}

static const OpDef op_AttentionGrad = {"AttentionGrad", .traits = OP_ANY_FLOATS,
                                       .shape = attention_grad_shape, .run = attention_run};

void attention_gradient(Backward *b) {
    Value **x = b->x;
    compute_with(b, &op_Attend);
    Node *grad =
        emit_like(b, &op_AttentionGrad, VALUES(x[0], x[1], x[2], x[3], x[4], x[5], x[6], b->dy));
    for (size_t i = IN_Q; i <= IN_PAST_VALUE; i++)
        if (i != IN_MASK)
            give_output(b, i, grad, i);
    if (wants(b, IN_MASK))
        give_broadcast(b, IN_MASK, add_output(grad, IN_MASK, DTYPE_F32));
}
