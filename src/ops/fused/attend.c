// A block of queries goes from scores to result in the cache, so the whole matrix of scores never
// exists. The backward pass computes the weights again.
#include "ops/fused/attend.h"

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/gradient.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"

enum { FEWEST_QUERIES = 48, BLOCK_QUERIES = 144, BLOCK_SCORES = 1 << 16 };

typedef struct {
    const AttentionTask *task;
    int64_t items, queries, size, keys, value_size;
    int64_t block_rows, blocks; // `blocks` is for each item
    const View *gradients;      // null going forward
    float *buffers;             // for each worker
    int64_t buffer_size;
} Job;

// Some queries of one item of the stack, and the keys that any of them may see.
typedef struct {
    int64_t item, first, rows, keys;
    float *weights;
    float *slopes; // of the cap; null going forward
} Block;

static int64_t size_from_end(const View *view, int axes) {
    return view->shape.dims[view->shape.rank - axes];
}

static Matrix matrix_at(const View *view, int64_t item, int64_t row) {
    if (!view->data)
        return (Matrix){0};
    int rank = view->shape.rank;
    int64_t offset = row * view->strides[rank - 2];
    for (int axis = rank - 3; axis >= 0; item /= view->shape.dims[axis--])
        offset += item % view->shape.dims[axis] * view->strides[axis];
    return (Matrix){view_element(view, offset), view->strides[rank - 2], view->strides[rank - 1],
                    view->dtype};
}

static Matrix operand_at(const Job *job, int which, int64_t item, int64_t row) {
    return matrix_at(&job->task->operands[which], item, row);
}

static void multiply(const Job *job, Product product) {
    product.c_stride = product.columns;
    matrix_multiply(job->task->call->multiplier, &product);
}

static void store(Matrix to, const float *from, int64_t rows, int64_t columns) {
    View view = matrix_view(to, rows, columns), dense = view_dense(from, DTYPE_F32, view.shape);
    view_copy(&view, &dense);
}

// ---- From products to weights

// All keys after these are hidden from the query.
static int64_t visible_keys(const Job *job, int64_t item, int64_t query) {
    const AttentionTask *task = job->task;
    int64_t keys = size_from_end(&task->operands[ATTENTION_MASK], 1);
    if (task->lengths)
        keys = MIN(keys, task->lengths[item / (job->items / task->y.shape.dims[0])]);
    return task->is_causal ? MIN(keys, task->past + query + 1) : keys;
}

static void show(const Job *job, ScoreStage stage, const Block *block, int64_t row, int64_t count,
                 float factor) {
    if (!job->task->shown.data || stage != job->task->shown_stage)
        return;
    Matrix shown = matrix_at(&job->task->shown, block->item, block->first + row);
    for (int64_t i = 0; i < job->keys; i++) {
        float hidden = stage == STAGE_WEIGHTS ? 0 : -INFINITY;
        float score = i < count ? block->weights[row * block->keys + i] * factor : hidden;
        store(matrix_from(shown, 0, i), &score, 1, 1);
    }
}

INLINED void add_mask(float *restrict scores, int64_t count, float scale, const float *mask,
                      int64_t step) {
    for (int64_t i = 0; i < count; i++)
        scores[i] = scores[i] * scale + mask[i * step];
}

// What the mask hides stays hidden.
INLINED void cap_scores(float *restrict scores, float *restrict slopes, int64_t count, float cap) {
    for (int64_t i = 0; i < count; i++) {
        float ratio = vector_tanh(scores[i] / cap);
        if (slopes)
            slopes[i] = 1 - ratio * ratio;
        scores[i] = scores[i] == -INFINITY ? -INFINITY : cap * ratio;
    }
}

// Turns a query's products into its weights, but for a factor, which it returns.
VECTORIZED static float weigh(const Job *job, const Block *block, int64_t row, Matrix mask) {
    const AttentionTask *task = job->task;
    int64_t count = visible_keys(job, block->item, block->first + row);
    float *scores = block->weights + row * block->keys;
    show(job, STAGE_PRODUCT, block, row, block->keys, task->scale);
    const float *bias = mask.data ? matrix_from(mask, row, 0).data : &(const float){0};
    if (mask.column_stride == 0)
        add_mask(scores, count, task->scale, bias, 0);
    else
        add_mask(scores, count, task->scale, bias, 1);
    show(job, STAGE_MASKED, block, row, count, 1);
    if (task->softcap > 0)
        cap_scores(scores, block->slopes ? block->slopes + row * block->keys : NULL, count,
                   task->softcap);
    show(job, STAGE_CAPPED, block, row, count, 1);
    float largest = row_max(scores, count);
    bool spares_hidden = largest == -INFINITY && task->nan_rule == ZERO_IF_ALL_HIDDEN;
    double sum = row_exponentials(scores, scores, count, spares_hidden ? 0 : largest);
    if (sum == 0 || (isnan(sum) && task->nan_rule == ZERO_FOR_ANY_NAN))
        count = 0;
    memset(scores + count, 0, (size_t)(block->keys - count) * sizeof *scores);
    float factor = count > 0 ? (float)(1 / sum) : 1;
    show(job, STAGE_WEIGHTS, block, row, count, factor);
    return factor;
}

static void weigh_block(const Job *job, const Block *block, float *factors) {
    budget_check();
    multiply(job, (Product){DTYPE_F32, block->rows, block->keys, job->size,
                            operand_at(job, ATTENTION_Q, block->item, block->first),
                            operand_at(job, ATTENTION_KEYS, block->item, 0), block->weights});
    Matrix mask = operand_at(job, ATTENTION_MASK, block->item, block->first);
    for (int64_t row = 0; row < block->rows; row++)
        factors[row] = weigh(job, block, row, mask);
}

VECTORIZED static void scale_rows(float *rows, int64_t count, int64_t width, const float *factors) {
    for (int64_t i = 0; i < count; i++, rows += width) {
        float factor = factors[i];
        for (int64_t j = 0; j < width; j++)
            rows[j] *= factor;
    }
}

// ---- Forward

static void attend_block(void *context, int worker, int64_t number) {
    const Job *job = context;
    int64_t item = number / job->blocks, first = number % job->blocks * job->block_rows;
    Block block = {item, first, MIN(job->queries - first, job->block_rows), job->keys,
                   job->buffers + worker * job->buffer_size};
    if (!job->task->shown.data)
        block.keys = visible_keys(job, item, first + block.rows - 1);
    float factors[BLOCK_QUERIES], *sums = block.weights + block.rows * block.keys;
    weigh_block(job, &block, factors);
    multiply(job, (Product){DTYPE_F32, block.rows, job->value_size, block.keys,
                            matrix_by_rows(block.weights, block.keys),
                            operand_at(job, ATTENTION_V, item, 0), sums});
    scale_rows(sums, block.rows, job->value_size, factors);
    store(matrix_at(&job->task->y, item, first), sums, block.rows, job->value_size);
}

static Job job_of(const AttentionTask *task) {
    const View *q = &task->operands[ATTENTION_Q], *v = &task->operands[ATTENTION_V];
    Job job = {task,
               shape_span(&q->shape, 0, q->shape.rank - 2),
               size_from_end(q, 2),
               size_from_end(q, 1),
               size_from_end(v, 2),
               size_from_end(v, 1)};
    int64_t fitting = BLOCK_SCORES / MAX(job.keys + job.value_size, 1);
    int64_t most_rows = MIN(MAX(fitting, FEWEST_QUERIES), BLOCK_QUERIES);
    job.blocks = (job.queries + most_rows - 1) / most_rows;
    job.block_rows = job.blocks ? (job.queries + job.blocks - 1) / job.blocks : 0;
    return job;
}

static void run_tasks(Job *job, int64_t count, int64_t buffer_size, TaskBody *body) {
    int workers = parallel_workers(
        count, product_work(job->block_rows, job->keys + job->value_size, 4 * job->size));
    job->buffer_size = buffer_size;
    job->buffers = arena_buffer(job->task->call->scratch, (size_t)buffer_size,
                                (size_t)workers * sizeof(float));
    parallel_tasks(count, workers, body, job);
}

void attend(const AttentionTask *task) {
    Job job = job_of(task);
    run_tasks(&job, job.items * job.blocks,
              dims_count((int64_t[]){job.block_rows, job.keys + job.value_size}, 2), attend_block);
}

// ---- Backward

// From the gradient of a query's weights to that of its masked scores.
VECTORIZED static void unweigh(const Job *job, const Block *block, int64_t row, float *gradients) {
    int64_t keys = block->keys, count = visible_keys(job, block->item, block->first + row);
    float *restrict gradient = gradients + row * keys;
    const float *weights = block->weights + row * keys;
    float mean = (float)floats_centered_dot(gradient, 0, weights, 0, keys);
    for (int64_t i = 0; i < keys; i++)
        gradient[i] = (gradient[i] - mean) * weights[i];
    for (int64_t i = 0; job->task->softcap > 0 && i < count; i++)
        gradient[i] *= block->slopes[row * keys + i];
}

typedef struct {
    float *scores, *q, *keys, *v; // the keys' are transposed, to lie like v's
} Gradients;

static void differentiate_block(const Job *job, const Block *block, Gradients d) {
    int64_t item = block->item, rows = block->rows, keys = block->keys;
    float factors[BLOCK_QUERIES];
    weigh_block(job, block, factors);
    scale_rows(block->weights, rows, keys, factors);
    Matrix dy = matrix_at(&job->task->y, item, block->first);
    multiply(job, (Product){DTYPE_F32, keys, job->value_size, rows,
                            matrix_by_columns(block->weights, keys), dy, d.v,
                            .accumulate = block->first > 0});
    multiply(job, (Product){DTYPE_F32, rows, keys, job->value_size, dy,
                            matrix_transposed(operand_at(job, ATTENTION_V, item, 0)), d.scores});
    Matrix dmask = matrix_at(&job->gradients[ATTENTION_MASK], item, block->first);
    for (int64_t row = 0; row < rows; row++) {
        unweigh(job, block, row, d.scores);
        if (dmask.data)
            store(matrix_from(dmask, row, 0), d.scores + row * keys, 1,
                  size_from_end(&job->gradients[ATTENTION_MASK], 1));
        row_scale(d.scores + row * keys, keys, job->task->scale);
    }
    multiply(job, (Product){DTYPE_F32, keys, job->size, rows, matrix_by_columns(d.scores, keys),
                            operand_at(job, ATTENTION_Q, item, block->first), d.keys,
                            .accumulate = block->first > 0});
    Matrix dq = matrix_at(&job->gradients[ATTENTION_Q], item, block->first);
    if (!dq.data)
        return;
    multiply(job, (Product){DTYPE_F32, rows, job->size, keys, matrix_by_rows(d.scores, keys),
                            matrix_transposed(operand_at(job, ATTENTION_KEYS, item, 0)), d.q});
    store(dq, d.q, rows, job->size);
}

static void differentiate_item(void *context, int worker, int64_t item) {
    const Job *job = context;
    int64_t scores = job->block_rows * job->keys;
    float *buffer = job->buffers + worker * job->buffer_size;
    Gradients d = {buffer + 2 * scores, buffer + 3 * scores};
    d.keys = d.q + job->block_rows * job->size;
    d.v = d.keys + job->keys * job->size;
    if (job->queries == 0)
        memset(d.keys, 0, (size_t)(job->keys * (job->size + job->value_size)) * sizeof(float));
    for (int64_t first = 0; first < job->queries; first += job->block_rows)
        differentiate_block(job,
                            &(Block){item, first, MIN(job->queries - first, job->block_rows),
                                     job->keys, buffer, buffer + scores},
                            d);
    if (job->gradients[ATTENTION_KEYS].data)
        store(matrix_transposed(matrix_at(&job->gradients[ATTENTION_KEYS], item, 0)), d.keys,
              job->keys, job->size);
    if (job->gradients[ATTENTION_V].data)
        store(matrix_at(&job->gradients[ATTENTION_V], item, 0), d.v, job->keys, job->value_size);
}

// With a size of 1 along the axes where it is broadcast.
static View own_elements(View view) {
    for (int axis = 0; axis < view.shape.rank; axis++)
        view.shape.dims[axis] = view.strides[axis] ? view.shape.dims[axis] : 1;
    return view;
}

// An operand that is broadcast gets the sum of the gradients from all its places.
void attend_backward(const AttentionTask *task, const View *gradients) {
    Arena *arena = task->call->scratch;
    Tensor spread[ATTENTION_INPUTS] = {0};
    View targets[ATTENTION_INPUTS];
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        View own = own_elements(gradients[i]);
        if (own.data && !shape_equal(&own.shape, &gradients[i].shape))
            spread[i] = floats_tensor(arena, gradients[i].shape);
        targets[i] = spread[i].data ? view_of(&spread[i]) : gradients[i];
    }
    Job job = job_of(task);
    job.gradients = targets;
    run_tasks(&job, job.items,
              dims_count((int64_t[]){job.block_rows, 3 * job.keys + job.size}, 2) +
                  job.keys * (job.size + job.value_size),
              differentiate_item);
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        if (!spread[i].data)
            continue;
        View own = own_elements(gradients[i]);
        Tensor sums = floats_tensor(arena, own.shape);
        sum_to(arena, &sums, &spread[i]);
        View from = view_of(&sums);
        view_copy(&own, &from);
    }
}
