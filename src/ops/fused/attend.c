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
} Stack;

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

static Matrix operand_at(const Stack *stack, int which, int64_t item, int64_t row) {
    return matrix_at(&stack->task->operands[which], item, row);
}

static void multiply(const Stack *stack, Product product) {
    product.c_stride = product.columns;
    matrix_multiply(stack->task->call->multiplier, &product);
}

static void store(Matrix to, const float *from, int64_t rows, int64_t columns) {
    View view = matrix_view(to, rows, columns), dense = view_dense(from, DTYPE_F32, view.shape);
    view_copy(&view, &dense);
}

// ---- From products to weights

// All keys after these are hidden from the query.
static int64_t visible_keys(const Stack *stack, int64_t item, int64_t query) {
    const AttentionTask *task = stack->task;
    int64_t keys = size_from_end(&task->operands[ATTENTION_MASK], 1);
    if (task->lengths)
        keys = MIN(keys, task->lengths[item / (stack->items / task->y.shape.dims[0])]);
    return task->is_causal ? MIN(keys, task->past + query + 1) : keys;
}

static void show(const Stack *stack, ScoreStage stage, const Block *block, int64_t row,
                 int64_t count, float factor) {
    if (!stack->task->shown.data || stage != stack->task->shown_stage)
        return;
    Matrix shown = matrix_at(&stack->task->shown, block->item, block->first + row);
    for (int64_t i = 0; i < stack->keys; i++) {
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
VECTORIZED static float weigh(const Stack *stack, const Block *block, int64_t row, Matrix mask) {
    const AttentionTask *task = stack->task;
    int64_t count = visible_keys(stack, block->item, block->first + row);
    float *scores = block->weights + row * block->keys;
    show(stack, STAGE_PRODUCT, block, row, block->keys, task->scale);
    const float *bias = mask.data ? matrix_from(mask, row, 0).data : &(const float){0};
    if (mask.column_stride == 0)
        add_mask(scores, count, task->scale, bias, 0);
    else
        add_mask(scores, count, task->scale, bias, 1);
    show(stack, STAGE_MASKED, block, row, count, 1);
    if (task->softcap > 0)
        cap_scores(scores, block->slopes ? block->slopes + row * block->keys : NULL, count,
                   task->softcap);
    show(stack, STAGE_CAPPED, block, row, count, 1);
    float largest = row_max(scores, count);
    bool spares_hidden = largest == -INFINITY && task->nan_rule == ZERO_IF_ALL_HIDDEN;
    double sum = row_exponentials(scores, scores, count, spares_hidden ? 0 : largest);
    if (sum == 0 || (isnan(sum) && task->nan_rule == ZERO_FOR_ANY_NAN))
        count = 0;
    memset(scores + count, 0, (size_t)(block->keys - count) * sizeof *scores);
    float factor = count > 0 ? (float)(1 / sum) : 1;
    show(stack, STAGE_WEIGHTS, block, row, count, factor);
    return factor;
}

static void weigh_block(const Stack *stack, const Block *block, float *factors) {
    budget_check();
    multiply(stack, (Product){DTYPE_F32, block->rows, block->keys, stack->size,
                              operand_at(stack, ATTENTION_Q, block->item, block->first),
                              operand_at(stack, ATTENTION_KEYS, block->item, 0), block->weights});
    Matrix mask = operand_at(stack, ATTENTION_MASK, block->item, block->first);
    for (int64_t row = 0; row < block->rows; row++)
        factors[row] = weigh(stack, block, row, mask);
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
    const Stack *stack = context;
    int64_t item = number / stack->blocks, first = number % stack->blocks * stack->block_rows;
    Block block = {item, first, MIN(stack->queries - first, stack->block_rows), stack->keys,
                   stack->buffers + worker * stack->buffer_size};
    if (!stack->task->shown.data)
        block.keys = visible_keys(stack, item, first + block.rows - 1);
    float factors[BLOCK_QUERIES], *sums = block.weights + block.rows * block.keys;
    weigh_block(stack, &block, factors);
    multiply(stack, (Product){DTYPE_F32, block.rows, stack->value_size, block.keys,
                              matrix_by_rows(block.weights, block.keys),
                              operand_at(stack, ATTENTION_V, item, 0), sums});
    scale_rows(sums, block.rows, stack->value_size, factors);
    store(matrix_at(&stack->task->y, item, first), sums, block.rows, stack->value_size);
}

static Stack stack_of(const AttentionTask *task) {
    const View *q = &task->operands[ATTENTION_Q], *v = &task->operands[ATTENTION_V];
    Stack stack = {task,
                   shape_span(&q->shape, 0, q->shape.rank - 2),
                   size_from_end(q, 2),
                   size_from_end(q, 1),
                   size_from_end(v, 2),
                   size_from_end(v, 1)};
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
                                  (size_t)workers.count * sizeof(float));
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
VECTORIZED static void unweigh(const Stack *stack, const Block *block, int64_t row,
                               float *gradients) {
    int64_t keys = block->keys, count = visible_keys(stack, block->item, block->first + row);
    float *restrict gradient = gradients + row * keys;
    const float *weights = block->weights + row * keys;
    float mean = (float)floats_centered_dot(gradient, 0, weights, 0, keys);
    for (int64_t i = 0; i < keys; i++)
        gradient[i] = (gradient[i] - mean) * weights[i];
    for (int64_t i = 0; stack->task->softcap > 0 && i < count; i++)
        gradient[i] *= block->slopes[row * keys + i];
}

typedef struct {
    float *scores, *q, *keys, *v; // the keys' are transposed, to lie like v's
} Gradients;

static void differentiate_block(const Stack *stack, const Block *block, Gradients d) {
    int64_t item = block->item, rows = block->rows, keys = block->keys;
    float factors[BLOCK_QUERIES];
    weigh_block(stack, block, factors);
    scale_rows(block->weights, rows, keys, factors);
    Matrix dy = matrix_at(&stack->task->y, item, block->first);
    multiply(stack, (Product){DTYPE_F32, keys, stack->value_size, rows,
                              matrix_by_columns(block->weights, keys), dy, d.v,
                              .accumulate = block->first > 0});
    multiply(stack,
             (Product){DTYPE_F32, rows, keys, stack->value_size, dy,
                       matrix_transposed(operand_at(stack, ATTENTION_V, item, 0)), d.scores});
    Matrix dmask = matrix_at(&stack->gradients[ATTENTION_MASK], item, block->first);
    for (int64_t row = 0; row < rows; row++) {
        unweigh(stack, block, row, d.scores);
        if (dmask.data)
            store(matrix_from(dmask, row, 0), d.scores + row * keys, 1,
                  size_from_end(&stack->gradients[ATTENTION_MASK], 1));
        row_scale(d.scores + row * keys, keys, stack->task->scale);
    }
    multiply(stack, (Product){DTYPE_F32, keys, stack->size, rows, matrix_by_columns(d.scores, keys),
                              operand_at(stack, ATTENTION_Q, item, block->first), d.keys,
                              .accumulate = block->first > 0});
    Matrix dq = matrix_at(&stack->gradients[ATTENTION_Q], item, block->first);
    if (!dq.data)
        return;
    multiply(stack, (Product){DTYPE_F32, rows, stack->size, keys, matrix_by_rows(d.scores, keys),
                              matrix_transposed(operand_at(stack, ATTENTION_KEYS, item, 0)), d.q});
    store(dq, d.q, rows, stack->size);
}

static void differentiate_item(void *context, int worker, int64_t item) {
    const Stack *stack = context;
    int64_t scores = stack->block_rows * stack->keys;
    float *buffer = stack->buffers + worker * stack->buffer_size;
    Gradients d = {buffer + 2 * scores, buffer + 3 * scores};
    d.keys = d.q + stack->block_rows * stack->size;
    d.v = d.keys + stack->keys * stack->size;
    if (stack->queries == 0)
        memset(d.keys, 0,
               (size_t)(stack->keys * (stack->size + stack->value_size)) * sizeof(float));
    for (int64_t first = 0; first < stack->queries; first += stack->block_rows)
        differentiate_block(stack,
                            &(Block){item, first, MIN(stack->queries - first, stack->block_rows),
                                     stack->keys, buffer, buffer + scores},
                            d);
    if (stack->gradients[ATTENTION_KEYS].data)
        store(matrix_transposed(matrix_at(&stack->gradients[ATTENTION_KEYS], item, 0)), d.keys,
              stack->keys, stack->size);
    if (stack->gradients[ATTENTION_V].data)
        store(matrix_at(&stack->gradients[ATTENTION_V], item, 0), d.v, stack->keys,
              stack->value_size);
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
