// Attention's gradients. A block computes its weights again.
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/fused/attend_blocks.h"
#include "ops/gradient.h"
#include "ops/layers/softmax.h"

typedef struct {
    Stack stack;
    const View *gradients; // the keys' is transposed, to lie like v's
} BackwardStack;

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

static void differentiate_block(const Stack *stack, const View *gradients, const Block *block,
                                Gradients d) {
    int64_t item = block->item, rows = block->rows, keys = block->keys.count;
    float *weights = block->weights;
    double factors[BLOCK_QUERIES];
    weigh_block(stack, block, factors);
    stack->math->scale_rows(weights, rows, keys, factors);
    Matrix dy = matrix_at(&stack->task->y, item, block->first, 0);
    block_multiply(stack, (Product){DTYPE_F32, keys, stack->value_size, rows,
                                    matrix_by_columns(weights, keys), dy,
                                    d.v + block->keys.first * stack->value_size,
                                    .accumulate = block->first > 0});
    block_multiply(stack, (Product){DTYPE_F32, rows, keys, stack->value_size, dy,
                                    matrix_transposed(block_operand(stack, block, ATTENTION_V)),
                                    d.scores});
    for (int64_t row = 0; row < rows; row++)
        unweigh(d.scores + row * keys, weights + row * keys, keys);
    if (gradients[ATTENTION_MASK].data)
        store_scores(stack, &gradients[ATTENTION_MASK], block, d.scores, 0);
    for (int64_t row = 0; row < rows; row++)
        unscore(stack, block, row, d.scores);
    block_multiply(
        stack, (Product){DTYPE_F32, keys, stack->size, rows, matrix_by_columns(d.scores, keys),
                         block_operand(stack, block, ATTENTION_Q),
                         d.keys + block->keys.first * stack->size, .accumulate = block->first > 0});
    Matrix dq = matrix_at(&gradients[ATTENTION_Q], item, block->first, 0);
    if (!dq.data)
        return;
    block_multiply(stack,
                   (Product){DTYPE_F32, rows, stack->size, keys, matrix_by_rows(d.scores, keys),
                             matrix_transposed(block_operand(stack, block, ATTENTION_KEYS)), d.q});
    store_rows(stack, dq, d.q, rows, stack->size);
}

static bool is_zero(Matrix row, int64_t columns) {
    for (int64_t j = 0; j < columns; j++) {
        const void *element = matrix_from(row, 0, j).data;
        if (row.dtype == DTYPE_F32 ? *(const float *)element != 0
                                   : (*(const uint16_t *)element & INT16_MAX) != 0)
            return false;
    }
    return true;
}

// The last queries often get no gradient: they are padding, or a head reads the first token alone.
// Gives them their zeros, and returns the number of the others.
static int64_t skip_idle_queries(const Stack *stack, const View *gradients, int64_t item) {
    int64_t count = stack->queries;
    while (count > 0 && !gradients[ATTENTION_MASK].data &&
           is_zero(matrix_at(&stack->task->y, item, count - 1, 0), stack->value_size))
        count--;
    if (count < stack->queries && gradients[ATTENTION_Q].data) {
        View idle = matrix_view(matrix_at(&gradients[ATTENTION_Q], item, count, 0),
                                stack->queries - count, stack->size);
        view_copy(&idle, &(View){&(float){0}, idle.dtype, idle.shape});
    }
    return count;
}

static void differentiate_item(void *context, int worker, int64_t item) {
    const Stack *stack = context;
    const View *gradients = ((const BackwardStack *)context)->gradients;
    int64_t scores = stack->block_rows * stack->keys;
    float *buffer = score_at(stack, stack->buffers, worker * stack->buffer_size);
    Gradients d = {buffer + 2 * scores, buffer + 3 * scores};
    d.keys = d.q + stack->block_rows * stack->size;
    d.v = d.keys + stack->keys * stack->size;
    int64_t queries = skip_idle_queries(stack, gradients, item);
    // The first block sets the gradients of the keys that it sees, and the others add to them.
    if (queries == 0 || block_at(stack, item, 0, buffer).keys.count < stack->keys)
        memset(d.keys, 0,
               (size_t)(stack->keys * (stack->size + stack->value_size)) * sizeof(float));
    for (int64_t first = 0; first < queries; first += stack->block_rows) {
        Block block = block_at(stack, item, first, buffer);
        block.rows = MIN(block.rows, queries - first);
        block.slopes = buffer + scores;
        differentiate_block(stack, gradients, &block, d);
    }
    const View *dkeys = &gradients[ATTENTION_KEYS], *dv = &gradients[ATTENTION_V];
    if (dkeys->data)
        store_rows(stack, matrix_at(dkeys, item, 0, 0), d.keys, stack->keys, stack->size);
    if (dv->data)
        store_rows(stack, matrix_at(dv, item, 0, 0), d.v, stack->keys, stack->value_size);
}

// With a size of 1 along the axes where it is broadcast.
static View own_elements(View view) {
    for (int axis = 0; axis < view.shape.rank; axis++)
        view.shape.dims[axis] = view.strides[axis] ? view.shape.dims[axis] : 1;
    return view;
}

static View turned(View view) {
    int64_t order[MAX_RANK], rank = view.shape.rank;
    for (int64_t axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return view_permuted(&view, order);
}

// An operand that is broadcast gets the sum of the gradients from all its places.
void attend_backward(const AttentionTask *task, const View *given) {
    Arena *arena = task->call->scratch;
    Tensor spread[ATTENTION_INPUTS] = {0};
    View gradients[ATTENTION_INPUTS], targets[ATTENTION_INPUTS];
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        gradients[i] = i == ATTENTION_KEYS ? turned(given[i]) : given[i];
        View own = own_elements(gradients[i]);
        if (own.data && !shape_equal(&own.shape, &gradients[i].shape))
            spread[i] = floats_tensor(arena, gradients[i].shape);
        targets[i] = spread[i].data ? view_of(&spread[i]) : gradients[i];
    }
    Stack stack = stack_of(task, INT64_MAX);
    run_stack(&(BackwardStack){stack, targets}.stack, stack.items,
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
