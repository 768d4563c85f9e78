// A block of queries goes from scores to result in the cache, so the whole matrix of scores never
// exists. It skips the keys that none of its queries sees.
#include <math.h>

#include "ops/fused/attend_blocks.h"
#include "ops/layers/softmax.h"

// ---- All keys at once

static void attend_to_all(const Stack *stack, const Block *block) {
    const AttentionTask *task = stack->task;
    if (shows(stack, STAGE_PRODUCT) || shows(stack, STAGE_CAPPED))
        show_unmasked(stack, *block);
    int64_t rows = block->rows, keys = block->keys.count;
    double factors[BLOCK_QUERIES];
    void *sums = score_at(stack, block->weights, rows * keys);
    weigh_block(stack, block, factors);
    block_multiply(stack, (Product){task->dtype, rows, stack->value_size, keys,
                                    matrix_by_rows(block->weights, keys),
                                    block_operand(stack, block, ATTENTION_V), sums});
    stack->math->scale_rows(sums, rows, stack->value_size, factors);
    store_rows(stack, matrix_at(&task->y, block->item, block->first, 0), sums, rows,
               stack->value_size);
    if (shows(stack, STAGE_WEIGHTS)) {
        stack->math->scale_rows(block->weights, rows, keys, factors);
        store_scores(stack, &task->shown, block, block->weights, 0);
    }
}

static Block numbered_block(const Stack *stack, int worker, int64_t number) {
    return block_at(stack, number / stack->blocks, number % stack->blocks * stack->block_rows,
                    score_at(stack, stack->buffers, worker * stack->buffer_size));
}

static void run_block(void *stack, int worker, int64_t number) {
    Block block = numbered_block(stack, worker, number);
    attend_to_all(stack, &block);
}

// ---- Many keys go a span at a time, by the online softmax. Few queries, as a decoder has, would
// leave threads idle, so their keys are also cut into parts, which are merged.

enum { SPAN_KEYS = 384, FEW_QUERIES = 16, PART_KEYS = 256, ENOUGH_TASKS = 128 };

// What some keys give a block. Each row's weights are relative to its largest score, the peak.
typedef struct {
    float *peaks, *totals, *sums;
} Partial;

typedef struct {
    Stack stack;
    int64_t parts;
    float *partials; // by block and part, if there are several
} Parted;

static int64_t partial_size(const Stack *stack) {
    return stack->block_rows * (stack->value_size + 2);
}

static Partial partial_at(const Stack *stack, float *partials, int64_t i) {
    float *first = partials + i * partial_size(stack);
    return (Partial){first, first + stack->block_rows, first + 2 * stack->block_rows};
}

// All but the last fill whole vectors.
static Span piece_of(Span span, int64_t i, int64_t pieces) {
    enum { UNIT = 32 };
    _Static_assert(SPAN_KEYS % UNIT == 0, "a piece fits where a span does");
    int64_t units = (span.count + UNIT - 1) / UNIT, begin = units * i / pieces * UNIT;
    return (Span){span.first + begin, MIN(units * (i + 1) / pieces * UNIT, span.count) - begin};
}

// The factor for weights that were relative to a lower peak. As in the softmax, none is denormal.
static float decay(float earlier, float peak) {
    return earlier == peak ? 1 : earlier - peak < -87 ? 0 : expf(earlier - peak);
}

static void add_span(const Stack *stack, const Block *block, Partial partial) {
    multiply_keys(stack, block);
    Matrix mask = block_operand(stack, block, ATTENTION_MASK);
    for (int64_t row = 0; row < block->rows; row++) {
        Span seen = visible_columns(stack, block, row);
        float *scores = score_row(stack, block, row, seen, mask);
        float largest = row_max(scores, seen.count), peak = MAX(largest, partial.peaks[row]);
        float factor = decay(partial.peaks[row], peak);
        if (factor != 1)
            row_scale(partial.sums + row * stack->value_size, stack->value_size, factor);
        partial.peaks[row] = peak;
        partial.totals[row] =
            partial.totals[row] * factor +
            (float)row_exponentials(scores, scores, seen.count, peak == -INFINITY ? 0 : peak);
        clear_unseen(stack, block, row, seen);
    }
    block_multiply(stack, (Product){DTYPE_F32, block->rows, stack->value_size, block->keys.count,
                                    matrix_by_rows(block->weights, block->keys.count),
                                    block_operand(stack, block, ATTENTION_V), partial.sums,
                                    .accumulate = true});
}

// Exports spell a causal mask out, and it hides nearly half of a prompt's keys from a block.
static Span without_hidden_end(const Stack *stack, Block block, Span keys) {
    block.keys = keys;
    Matrix mask = block_operand(stack, &block, ATTENTION_MASK);
    if (!mask.data)
        return keys;
    int64_t count = 0;
    for (int64_t row = mask.row_stride ? block.rows - 1 : 0; row >= 0; row--) {
        const float *bias = (const float *)mask.data + row * mask.row_stride;
        int64_t end = keys.count;
        while (end > count && bias[(end - 1) * mask.column_stride] == -INFINITY)
            end--;
        count = end;
    }
    return (Span){keys.first, count};
}

static void sum_keys(const Stack *stack, Block block, Span keys, Partial partial) {
    keys = without_hidden_end(stack, block, keys);
    memset(partial.peaks, 0, (size_t)partial_size(stack) * sizeof(float));
    for (int64_t row = 0; row < block.rows; row++)
        partial.peaks[row] = -INFINITY;
    int64_t spans = (keys.count + SPAN_KEYS - 1) / SPAN_KEYS;
    for (int64_t i = 0; i < spans; i++) {
        block.keys = piece_of(keys, i, spans);
        add_span(stack, &block, partial);
    }
}

static void merge(const Stack *stack, int64_t rows, Partial whole, Partial part) {
    for (int64_t row = 0; row < rows; row++) {
        float peak = MAX(whole.peaks[row], part.peaks[row]);
        float kept = decay(whole.peaks[row], peak), added = decay(part.peaks[row], peak);
        whole.peaks[row] = peak;
        whole.totals[row] = whole.totals[row] * kept + part.totals[row] * added;
        for (int64_t i = row * stack->value_size; i < (row + 1) * stack->value_size; i++)
            whole.sums[i] = whole.sums[i] * kept + part.sums[i] * added;
    }
}

// A query that sees nothing, or a NaN, is done anew with all its keys, where the rules for that
// are.
static void finish(const Stack *stack, const Block *block, Partial partial) {
    int64_t size = stack->value_size;
    for (int64_t row = 0; row < block->rows; row++)
        row_scale(partial.sums + row * size, size, 1 / partial.totals[row]);
    store_rows(stack, matrix_at(&stack->task->y, block->item, block->first, 0), partial.sums,
               block->rows, size);
    Stack by_rows = *stack;
    by_rows.block_rows = 1;
    for (int64_t row = 0; row < block->rows; row++)
        if (!(partial.totals[row] > 0)) {
            Block query = block_at(&by_rows, block->item, block->first + row, block->weights);
            attend_to_all(&by_rows, &query);
        }
}

static void run_block_by_spans(void *context, int worker, int64_t number) {
    const Stack *stack = context;
    Block block = numbered_block(stack, worker, number);
    Partial partial =
        partial_at(stack, (float *)block.weights + stack->buffer_size - partial_size(stack), 0);
    sum_keys(stack, block, block.keys, partial);
    finish(stack, &block, partial);
}

static void run_part(void *context, int worker, int64_t number) {
    const Parted *parted = context;
    const Stack *stack = &parted->stack;
    Block block = numbered_block(stack, worker, number / parted->parts);
    sum_keys(stack, block, piece_of(block.keys, number % parted->parts, parted->parts),
             partial_at(stack, parted->partials, number));
}

static void merge_parts(const Parted *parted, int64_t number) {
    const Stack *stack = &parted->stack;
    Block block = numbered_block(stack, 0, number);
    Partial whole = partial_at(stack, parted->partials, number * parted->parts);
    for (int64_t i = 1; i < parted->parts; i++)
        merge(stack, block.rows, whole,
              partial_at(stack, parted->partials, number * parted->parts + i));
    finish(stack, &block, whole);
}

// The cuts follow from the shapes alone, so the result does not depend on the number of threads.
static void attend_by_spans(const AttentionTask *task) {
    Parted parted = {stack_of(task, SPAN_KEYS)};
    Stack *stack = &parted.stack;
    int64_t blocks = stack->items * stack->blocks;
    int64_t scores = MAX(stack->block_rows * SPAN_KEYS, stack->keys + stack->value_size);
    if (stack->queries <= FEW_QUERIES && blocks > 0)
        parted.parts = MIN((stack->keys + PART_KEYS - 1) / PART_KEYS, ENOUGH_TASKS / blocks);
    if (parted.parts < 2) {
        run_stack(stack, blocks, scores + partial_size(stack), run_block_by_spans);
        return;
    }
    parted.partials = arena_buffer(task->call->scratch, (size_t)(blocks * parted.parts),
                                   (size_t)partial_size(stack) * sizeof(float));
    run_stack(stack, blocks * parted.parts, scores, run_part);
    for (int64_t number = 0; number < blocks; number++)
        merge_parts(&parted, number);
}

// ---- Heads that share their keys and values

View view_grouped(View view, int64_t group, bool is_shared) {
    int heads = view.shape.rank - 3;
    shape_push(&view.shape, 0);
    for (int axis = heads + 3; axis > heads; axis--) {
        view.shape.dims[axis] = view.shape.dims[axis - 1];
        view.strides[axis] = view.strides[axis - 1];
    }
    view.shape.dims[heads] /= MAX(group, 1);
    view.shape.dims[heads + 1] = group;
    view.strides[heads] *= is_shared ? 1 : group;
    view.strides[heads + 1] *= !is_shared;
    return view;
}

// Whether the tensor, as [batch, heads, rows, columns], has each head so many times in a row.
static bool repeats_heads(const Tensor *tensor, int64_t repeats, View *view) {
    const int64_t *dims = tensor->shape.dims;
    if (!tensor->strided || tensor->shape.rank != 4 || dims[1] % repeats != 0)
        return false;
    View split;
    Shape shape = SHAPE(dims[0], dims[1] / repeats, repeats, dims[2], dims[3]);
    if (!view_reshape(tensor->strided, &shape, &split) || split.strides[2] != 0)
        return false;
    *view = (View){split.data,
                   split.dtype,
                   tensor->shape,
                   {split.strides[0], split.strides[1], split.strides[3], split.strides[4]}};
    return true;
}

int64_t view_repeated_heads(Arena *arena, const Tensor *keys, const Tensor *values, View views[2]) {
    const View *given = keys->strided;
    for (int axis = 0; given && axis < given->shape.rank; axis++) {
        int64_t repeats = given->strides[axis] == 0 ? given->shape.dims[axis] : 1;
        if (repeats > 1 && repeats_heads(keys, repeats, &views[0]) &&
            repeats_heads(values, repeats, &views[1]))
            return repeats;
    }
    views[0] = view_of_strided(arena, keys);
    views[1] = view_of_strided(arena, values);
    return 1;
}

// The heads of a single query that share their keys become the rows of a block, which reads those
// once for all. The lengths go by the stack's first axis, so that is never one of heads.
static AttentionTask with_heads_as_queries(AttentionTask task) {
    const View *keys = &task.operands[ATTENTION_KEYS], *v = &task.operands[ATTENTION_V];
    int rank = task.y.shape.rank, heads = rank - 3;
    if (heads < 1 || task.y.shape.dims[rank - 2] != 1 || keys->strides[heads] || v->strides[heads])
        return task;
    View *by_query[] = {&task.operands[ATTENTION_Q], &task.operands[ATTENTION_MASK], &task.y,
                        &task.shown};
    for (size_t i = 0; i < COUNT_OF(by_query); i++) {
        by_query[i]->shape.dims[rank - 2] = by_query[i]->shape.dims[heads];
        by_query[i]->strides[rank - 2] = by_query[i]->strides[heads];
        by_query[i]->shape.dims[heads] = 1;
    }
    task.operands[ATTENTION_KEYS].shape.dims[heads] = task.operands[ATTENTION_V].shape.dims[heads] =
        1;
    task.queries_are_heads = true;
    return task;
}

void attend(const AttentionTask *task) {
    AttentionTask grouped = with_heads_as_queries(*task);
    Stack stack = stack_of(&grouped, INT64_MAX);
    if (task->dtype == DTYPE_F32 && !task->shown.data &&
        stack.keys > (stack.queries <= FEW_QUERIES ? PART_KEYS : SPAN_KEYS))
        attend_by_spans(&grouped);
    else
        run_stack(&stack, stack.items * stack.blocks,
                  dims_count((int64_t[]){stack.block_rows, stack.keys + stack.value_size}, 2),
                  run_block);
}
