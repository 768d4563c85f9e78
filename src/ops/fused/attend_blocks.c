#include "ops/fused/attend_blocks.h"

#include <math.h>

#include "base/budget.h"

static int64_t size_from_end(const View *view, int axes) {
    return view->shape.dims[view->shape.rank - axes];
}

Matrix matrix_at(const View *view, int64_t item, int64_t row, int64_t column) {
    if (!view->data)
        return (Matrix){0};
    int rank = view->shape.rank;
    int64_t offset = row * view->strides[rank - 2] + column * view->strides[rank - 1];
    for (int axis = rank - 3; axis >= 0; item /= view->shape.dims[axis--])
        offset += item % view->shape.dims[axis] * view->strides[axis];
    return (Matrix){view_element(view, offset), view->strides[rank - 2], view->strides[rank - 1],
                    view->dtype};
}

Matrix block_operand(const Stack *stack, const Block *block, int which) {
    int64_t query = block->first, key = block->keys.first;
    return matrix_at(&stack->task->operands[which], block->item,
                     which == ATTENTION_KEYS ? 0
                     : which == ATTENTION_V  ? key
                                             : query,
                     which == ATTENTION_KEYS || which == ATTENTION_MASK ? key : 0);
}

void block_multiply(const Stack *stack, Product product) {
    product.c_stride = product.columns;
    matrix_multiply(stack->task->call->multiplier, &product);
}

void store_rows(const Stack *stack, Matrix to, const void *from, int64_t rows, int64_t columns) {
    if (dtype_in(to.dtype, HALVES) && stack->task->dtype == DTYPE_F32 && to.column_stride == 1) {
        for (int64_t i = 0; i < rows; i++)
            half_narrow(half_format(to.dtype), (void *)matrix_from(to, i, 0).data,
                        (const float *)from + i * columns, (size_t)columns);
        return;
    }
    View view = matrix_view(to, rows, columns);
    View dense = view_dense(from, stack->task->dtype, view.shape);
    view_copy(&view, &dense);
}

void store_scores(const Stack *stack, const View *to, const Block *block, const void *scores,
                  float hidden) {
    int64_t columns = size_from_end(to, 1);
    if (block->keys.count < columns) {
        double filler; // has room for any type
        convert_elements(to->dtype, &filler, DTYPE_F32, &hidden, 1);
        View rows = matrix_view(matrix_at(to, block->item, block->first, 0), block->rows, columns);
        view_copy(&rows, &(View){&filler, to->dtype, rows.shape});
    }
    store_rows(stack, matrix_at(to, block->item, block->first, block->keys.first), scores,
               block->rows, block->keys.count);
}

// ---- Who sees what

// The keys that any of these rows of the block sees.
static Span visible_keys(const Stack *stack, const Block *block, int64_t row, int64_t rows) {
    Window window = stack->task->window;
    bool are_heads = stack->task->queries_are_heads;
    int64_t first = block->position + (are_heads ? 0 : row), after = first + (are_heads ? 1 : rows);
    int64_t end = block->limit;
    if (window.right != UNBOUNDED && window.right < end - after)
        end = MAX(after + window.right, 0);
    int64_t begin = window.left != UNBOUNDED && window.left < first ? first - window.left : 0;
    return begin < end ? (Span){begin, end - begin} : (Span){0};
}

Span visible_columns(const Stack *stack, const Block *block, int64_t row) {
    Span span = visible_keys(stack, block, row, 1);
    int64_t begin = MAX(span.first - block->keys.first, 0);
    int64_t end = MIN(span.first + span.count - block->keys.first, block->keys.count);
    return begin < end ? (Span){begin, end - begin} : (Span){0};
}

void clear_unseen(const Stack *stack, const Block *block, int64_t row, Span seen) {
    if (seen.count == block->keys.count)
        return;
    int64_t start = row * block->keys.count, end = seen.first + seen.count;
    memset(score_at(stack, block->weights, start), 0, (size_t)(seen.first * stack->score_size));
    memset(score_at(stack, block->weights, start + end), 0,
           (size_t)((block->keys.count - end) * stack->score_size));
}

Block block_at(const Stack *stack, int64_t item, int64_t first, void *weights) {
    const AttentionTask *task = stack->task;
    Block block = {item,
                   first,
                   MIN(stack->queries - first, stack->block_rows),
                   weights,
                   .position = task->past,
                   .limit = size_from_end(&task->operands[ATTENTION_MASK], 1)};
    if (task->lengths) {
        int64_t length = task->lengths[item / (stack->items / task->y.shape.dims[0])];
        block.position = length - (task->queries_are_heads ? 1 : stack->queries);
        block.limit = MIN(block.limit, length);
    }
    block.position += task->queries_are_heads ? 0 : first;
    block.keys = visible_keys(stack, &block, 0, block.rows);
    return block;
}

// ---- From products to weights

void multiply_keys(const Stack *stack, const Block *block) {
    budget_check();
    block_multiply(stack, (Product){stack->task->dtype, block->rows, block->keys.count, stack->size,
                                    block_operand(stack, block, ATTENTION_Q),
                                    block_operand(stack, block, ATTENTION_KEYS), block->weights});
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

static const void *bias_of(const Stack *stack, int64_t row, Span seen, Matrix mask) {
    return score_at(stack, mask.data ? mask.data : &NO_MASK,
                    row * mask.row_stride + seen.first * mask.column_stride);
}

void *score_row(const Stack *stack, const Block *block, int64_t row, Span seen, Matrix mask) {
    Span span = {row * block->keys.count + seen.first, seen.count};
    score(stack, block, span, stack->task->softcap, bias_of(stack, row, seen, mask),
          mask.column_stride);
    return score_at(stack, block->weights, span.first);
}

void show_unmasked(const Stack *stack, Block block) {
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
    void *scores = score_row(stack, block, row, seen, mask);
    if (shows(stack, STAGE_MASKED)) {
        Block query = {block->item, block->first + row, 1,
                       .keys = {block->keys.first + seen.first, seen.count}};
        store_scores(stack, &task->shown, &query, scores, -INFINITY);
    }
    double sum = stack->math->exponentiate(scores, seen.count);
    if (isnan(sum) && task->nan_rule != NAN_STAYS &&
        (task->nan_rule == ZERO_FOR_ANY_NAN ||
         stack->math->hides_all(bias_of(stack, row, seen, mask), seen.count, mask.column_stride)))
        seen.count = 0;
    clear_unseen(stack, block, row, seen);
    return seen.count > 0 ? 1 / sum : 1;
}

void weigh_block(const Stack *stack, const Block *block, double *factors) {
    multiply_keys(stack, block);
    Matrix mask = block_operand(stack, block, ATTENTION_MASK);
    for (int64_t row = 0; row < block->rows; row++)
        factors[row] = weigh(stack, block, row, mask);
}

// ---- The stack

Stack stack_of(const AttentionTask *task, int64_t held_keys) {
    enum { FEWEST_QUERIES = 48, BLOCK_SCORES = 1 << 16 };
    const View *q = &task->operands[ATTENTION_Q], *v = &task->operands[ATTENTION_V];
    Stack stack = {task,
                   shape_span(&q->shape, 0, q->shape.rank - 2),
                   size_from_end(q, 2),
                   size_from_end(q, 1),
                   size_from_end(v, 2),
                   size_from_end(v, 1),
                   score_math(task->dtype),
                   (int64_t)dtype_size(task->dtype)};
    int64_t fitting = BLOCK_SCORES / MAX(MIN(stack.keys, held_keys) + stack.value_size, 1);
    int64_t most_rows = MIN(MAX(fitting, FEWEST_QUERIES), BLOCK_QUERIES);
    stack.blocks = (stack.queries + most_rows - 1) / most_rows;
    stack.block_rows = stack.blocks ? (stack.queries + stack.blocks - 1) / stack.blocks : 0;
    return stack;
}

void run_stack(Stack *stack, int64_t tasks, int64_t buffer_size, TaskBody *body) {
    Workers workers = parallel_workers(
        tasks, product_work(stack->block_rows, stack->keys + stack->value_size, 4 * stack->size));
    stack->buffer_size = buffer_size;
    stack->buffers = arena_buffer(stack->task->call->scratch, (size_t)buffer_size,
                                  (size_t)(workers.count * stack->score_size));
    parallel_tasks(tasks, workers, body, stack);
}
