// A block of queries goes from scores to result in the cache, so the whole matrix of scores never
// exists. It skips the keys that none of its queries sees. The backward pass computes the weights
// again.
#include "ops/fused/attend.h"

#include <math.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/fused/scores.h"
#include "ops/gradient.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"

enum { FEWEST_QUERIES = 48, BLOCK_QUERIES = 144, BLOCK_SCORES = 1 << 16 };

typedef struct {
    const AttentionTask *task;
    int64_t items, queries, size, keys, value_size;
    const ScoreMath *math;
    int64_t score_size;         // in bytes
    int64_t block_rows, blocks; // `blocks` is for each item
    const View *gradients;      // null going forward
    void *buffers;              // for each worker
    int64_t buffer_size;        // in scores
} Stack;

// Consecutive keys.
typedef struct {
    int64_t first, count;
} Span;

// Some queries of one item of the stack.
typedef struct {
    int64_t item, first, rows;
    void *weights;    // a row for each query, and a column for each of `keys`
    float *slopes;    // of the cap, likewise; null going forward
    int64_t position; // of the first query among the keys; may be negative
    int64_t limit;    // the keys from here on are hidden from all
    Span keys;        // that any of the queries sees
} Block;

static int64_t size_from_end(const View *view, int axes) {
    return view->shape.dims[view->shape.rank - axes];
}

static void *score_at(const Stack *stack, const void *scores, int64_t i) {
    return (char *)scores + i * stack->score_size;
}

// What lies from that row and column on.
static Matrix matrix_at(const View *view, int64_t item, int64_t row, int64_t column) {
    if (!view->data)
        return (Matrix){0};
    int rank = view->shape.rank;
    int64_t offset = row * view->strides[rank - 2] + column * view->strides[rank - 1];
    for (int axis = rank - 3; axis >= 0; item /= view->shape.dims[axis--])
        offset += item % view->shape.dims[axis] * view->strides[axis];
    return (Matrix){view_element(view, offset), view->strides[rank - 2], view->strides[rank - 1],
                    view->dtype};
}

// The part of an operand that the block works on.
static Matrix operand_of(const Stack *stack, const Block *block, int which) {
    int64_t query = block->first, key = block->keys.first;
    return matrix_at(&stack->task->operands[which], block->item,
                     which == ATTENTION_KEYS ? 0
                     : which == ATTENTION_V  ? key
                                             : query,
                     which == ATTENTION_KEYS || which == ATTENTION_MASK ? key : 0);
}

static void multiply(const Stack *stack, Product product) {
    product.c_stride = product.columns;
    matrix_multiply(stack->task->call->multiplier, &product);
}

static void store(const Stack *stack, Matrix to, const void *from, int64_t rows, int64_t columns) {
    View view = matrix_view(to, rows, columns);
    View dense = view_dense(from, stack->task->dtype, view.shape);
    view_copy(&view, &dense);
}

// Stores a block of scores in a view that has a column for every key. The others get `hidden`.
static void store_scores(const Stack *stack, const View *to, const Block *block, const void *scores,
                         float hidden) {
    int64_t columns = size_from_end(to, 1);
    if (block->keys.count < columns) {
        double filler; // has room for any type
        convert_elements(to->dtype, &filler, DTYPE_F32, &hidden, 1);
        View rows = matrix_view(matrix_at(to, block->item, block->first, 0), block->rows, columns);
        view_copy(&rows, &(View){&filler, to->dtype, rows.shape});
    }
    store(stack, matrix_at(to, block->item, block->first, block->keys.first), scores, block->rows,
          block->keys.count);
}

// ---- Who sees what

// The keys that any of these rows of the block sees.
static Span visible_keys(const Stack *stack, const Block *block, int64_t row, int64_t rows) {
    Window window = stack->task->window;
    int64_t first = block->position + row, after = first + rows, end = block->limit;
    if (window.right != UNBOUNDED && window.right < end - after)
        end = MAX(after + window.right, 0);
    int64_t begin = window.left != UNBOUNDED && window.left < first ? first - window.left : 0;
    return begin < end ? (Span){begin, end - begin} : (Span){0};
}

// The same for one row, counted from the block's first key.
static Span visible_columns(const Stack *stack, const Block *block, int64_t row) {
    Span span = visible_keys(stack, block, row, 1);
    return (Span){span.count ? span.first - block->keys.first : 0, span.count};
}

static Block block_at(const Stack *stack, int64_t item, int64_t first, void *weights) {
    const AttentionTask *task = stack->task;
    Block block = {item,
                   first,
                   MIN(stack->queries - first, stack->block_rows),
                   weights,
                   .position = task->past + first,
                   .limit = size_from_end(&task->operands[ATTENTION_MASK], 1)};
    if (task->lengths) {
        int64_t length = task->lengths[item / (stack->items / task->y.shape.dims[0])];
        block.position = length - stack->queries + first;
        block.limit = MIN(block.limit, length);
    }
    block.keys = visible_keys(stack, &block, 0, block.rows);
    return block;
}

// ---- From products to weights

static bool shows(const Stack *stack, ScoreStage stage) {
    return stack->task->shown.data && stack->task->shown_stage == stage;
}

static void multiply_keys(const Stack *stack, const Block *block) {
    budget_check();
    multiply(stack, (Product){stack->task->dtype, block->rows, block->keys.count, stack->size,
                              operand_of(stack, block, ATTENTION_Q),
                              operand_of(stack, block, ATTENTION_KEYS), block->weights});
}

static const union {
    double fp64;
    float fp32;
} NO_MASK = {0};

// Scales, caps and masks the products in these elements of the block.
static void score(const Stack *stack, const Block *block, Span span, double softcap,
                  const void *mask, int64_t step) {
    void *scores = score_at(stack, block->weights, span.first);
    if (softcap > 0)
        stack->math->cap(scores, block->slopes ? block->slopes + span.first : NULL, span.count,
                         stack->task->scale, softcap);
    stack->math->add_mask(scores, span.count, softcap > 0 ? 1 : stack->task->scale, mask, step);
}

// The first two stages have a score for every key, hidden or not.
static void show_unmasked(const Stack *stack, Block block) {
    block.keys = (Span){0, stack->keys};
    multiply_keys(stack, &block);
    score(stack, &block, (Span){0, block.rows * stack->keys},
          shows(stack, STAGE_CAPPED) ? stack->task->softcap : 0, &NO_MASK, 0);
    store_scores(stack, &stack->task->shown, &block, block.weights, 0);
}

// Turns a query's products into its weights, but for a factor, which it returns.
static double weigh(const Stack *stack, const Block *block, int64_t row, Matrix mask) {
    const AttentionTask *task = stack->task;
    Span seen = visible_columns(stack, block, row);
    int64_t start = row * block->keys.count, step = mask.column_stride;
    void *scores = score_at(stack, block->weights, start + seen.first);
    const void *bias = score_at(stack, mask.data ? mask.data : &NO_MASK,
                                row * mask.row_stride + seen.first * step);
    score(stack, block, (Span){start + seen.first, seen.count}, task->softcap, bias, step);
    if (shows(stack, STAGE_MASKED)) {
        Block query = {block->item, block->first + row, 1,
                       .keys = {block->keys.first + seen.first, seen.count}};
        store_scores(stack, &task->shown, &query, scores, -INFINITY);
    }
    double sum = stack->math->exponentiate(scores, seen.count);
    if (isnan(sum) && task->nan_rule != NAN_STAYS &&
        (task->nan_rule == ZERO_FOR_ANY_NAN || stack->math->hides_all(bias, seen.count, step)))
        seen.count = 0;
    if (seen.count < block->keys.count) {
        int64_t end = seen.first + seen.count;
        memset(score_at(stack, block->weights, start), 0, (size_t)(seen.first * stack->score_size));
        memset(score_at(stack, block->weights, start + end), 0,
               (size_t)((block->keys.count - end) * stack->score_size));
    }
    return seen.count > 0 ? 1 / sum : 1;
}

static void weigh_block(const Stack *stack, const Block *block, double *factors) {
    multiply_keys(stack, block);
    Matrix mask = operand_of(stack, block, ATTENTION_MASK);
    for (int64_t row = 0; row < block->rows; row++)
        factors[row] = weigh(stack, block, row, mask);
}

// ---- Forward

static void attend_block(void *context, int worker, int64_t number) {
    const Stack *stack = context;
    const AttentionTask *task = stack->task;
    Block block =
        block_at(stack, number / stack->blocks, number % stack->blocks * stack->block_rows,
                 score_at(stack, stack->buffers, worker * stack->buffer_size));
    if (shows(stack, STAGE_PRODUCT) || shows(stack, STAGE_CAPPED))
        show_unmasked(stack, block);
    int64_t rows = block.rows, keys = block.keys.count;
    double factors[BLOCK_QUERIES];
    void *sums = score_at(stack, block.weights, rows * keys);
    weigh_block(stack, &block, factors);
    multiply(stack, (Product){task->dtype, rows, stack->value_size, keys,
                              matrix_by_rows(block.weights, keys),
                              operand_of(stack, &block, ATTENTION_V), sums});
    stack->math->scale_rows(sums, rows, stack->value_size, factors);
    store(stack, matrix_at(&task->y, block.item, block.first, 0), sums, rows, stack->value_size);
    if (shows(stack, STAGE_WEIGHTS)) {
        stack->math->scale_rows(block.weights, rows, keys, factors);
        store_scores(stack, &task->shown, &block, block.weights, 0);
    }
}

static Stack stack_of(const AttentionTask *task) {
    const View *q = &task->operands[ATTENTION_Q], *v = &task->operands[ATTENTION_V];
    Stack stack = {task,
                   shape_span(&q->shape, 0, q->shape.rank - 2),
                   size_from_end(q, 2),
                   size_from_end(q, 1),
                   size_from_end(v, 2),
                   size_from_end(v, 1),
                   score_math(task->dtype),
                   (int64_t)dtype_size(task->dtype)};
    int64_t fitting = BLOCK_SCORES / MAX(stack.keys + stack.value_size, 1);
    int64_t most_rows = MIN(MAX(fitting, FEWEST_QUERIES), BLOCK_QUERIES);
    stack.blocks = (stack.queries + most_rows - 1) / most_rows;
    stack.block_rows = stack.blocks ? (stack.queries + stack.blocks - 1) / stack.blocks : 0;
    return stack;
}

static void run_tasks(Stack *stack, int64_t count, int64_t buffer_size, TaskBody *body) {
    Workers workers = parallel_workers(
        count, product_work(stack->block_rows, stack->keys + stack->value_size, 4 * stack->size));
    stack->buffer_size = buffer_size;
    stack->buffers = arena_buffer(stack->task->call->scratch, (size_t)buffer_size,
                                  (size_t)(workers.count * stack->score_size));
    parallel_tasks(count, workers, body, stack);
}

void attend(const AttentionTask *task) {
    Stack stack = stack_of(task);
    run_tasks(&stack, stack.items * stack.blocks,
              dims_count((int64_t[]){stack.block_rows, stack.keys + stack.value_size}, 2),
              attend_block);
}

// ---- Backward

// From the gradient of a query's weights to that of its masked scores.
VECTORIZED static void unweigh(float *restrict gradient, const float *weights, int64_t count) {
    float mean = (float)floats_centered_dot(gradient, 0, weights, 0, count);
    for (int64_t i = 0; i < count; i++)
        gradient[i] = (gradient[i] - mean) * weights[i];
}

// And on to that of its products.
VECTORIZED static void unscore(const Stack *stack, const Block *block, int64_t row,
                               float *restrict gradients) {
    Span seen = visible_columns(stack, block, row);
    int64_t start = row * block->keys.count + seen.first;
    if (stack->task->softcap > 0)
        for (int64_t i = start; i < start + seen.count; i++)
            gradients[i] *= block->slopes[i];
    row_scale(gradients + start, seen.count, (float)stack->task->scale);
}

typedef struct {
    float *scores, *q, *keys, *v; // the keys' are transposed, to lie like v's
} Gradients;

static void differentiate_block(const Stack *stack, const Block *block, Gradients d) {
    int64_t item = block->item, rows = block->rows, keys = block->keys.count;
    float *weights = block->weights;
    double factors[BLOCK_QUERIES];
    weigh_block(stack, block, factors);
    stack->math->scale_rows(weights, rows, keys, factors);
    Matrix dy = matrix_at(&stack->task->y, item, block->first, 0);
    multiply(stack,
             (Product){DTYPE_F32, keys, stack->value_size, rows, matrix_by_columns(weights, keys),
                       dy, d.v + block->keys.first * stack->value_size,
                       .accumulate = block->first > 0});
    multiply(stack, (Product){DTYPE_F32, rows, keys, stack->value_size, dy,
                              matrix_transposed(operand_of(stack, block, ATTENTION_V)), d.scores});
    for (int64_t row = 0; row < rows; row++)
        unweigh(d.scores + row * keys, weights + row * keys, keys);
    if (stack->gradients[ATTENTION_MASK].data)
        store_scores(stack, &stack->gradients[ATTENTION_MASK], block, d.scores, 0);
    for (int64_t row = 0; row < rows; row++)
        unscore(stack, block, row, d.scores);
    multiply(stack,
             (Product){DTYPE_F32, keys, stack->size, rows, matrix_by_columns(d.scores, keys),
                       operand_of(stack, block, ATTENTION_Q),
                       d.keys + block->keys.first * stack->size, .accumulate = block->first > 0});
    Matrix dq = matrix_at(&stack->gradients[ATTENTION_Q], item, block->first, 0);
    if (!dq.data)
        return;
    multiply(stack, (Product){DTYPE_F32, rows, stack->size, keys, matrix_by_rows(d.scores, keys),
                              matrix_transposed(operand_of(stack, block, ATTENTION_KEYS)), d.q});
    store(stack, dq, d.q, rows, stack->size);
}

static void differentiate_item(void *context, int worker, int64_t item) {
    const Stack *stack = context;
    int64_t scores = stack->block_rows * stack->keys;
    float *buffer = score_at(stack, stack->buffers, worker * stack->buffer_size);
    Gradients d = {buffer + 2 * scores, buffer + 3 * scores};
    d.keys = d.q + stack->block_rows * stack->size;
    d.v = d.keys + stack->keys * stack->size;
    // The first block sets the gradients of the keys that it sees, and the others add to them.
    if (stack->queries == 0 || block_at(stack, item, 0, buffer).keys.count < stack->keys)
        memset(d.keys, 0,
               (size_t)(stack->keys * (stack->size + stack->value_size)) * sizeof(float));
    for (int64_t first = 0; first < stack->queries; first += stack->block_rows) {
        Block block = block_at(stack, item, first, buffer);
        block.slopes = buffer + scores;
        differentiate_block(stack, &block, d);
    }
    const View *dkeys = &stack->gradients[ATTENTION_KEYS], *dv = &stack->gradients[ATTENTION_V];
    if (dkeys->data)
        store(stack, matrix_transposed(matrix_at(dkeys, item, 0, 0)), d.keys, stack->keys,
              stack->size);
    if (dv->data)
        store(stack, matrix_at(dv, item, 0, 0), d.v, stack->keys, stack->value_size);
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
    Stack stack = stack_of(task);
    stack.gradients = targets;
    run_tasks(&stack, stack.items,
              dims_count((int64_t[]){stack.block_rows, 3 * stack.keys + stack.size}, 2) +
                  stack.keys * (stack.size + stack.value_size),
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
