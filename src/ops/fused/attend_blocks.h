// How attention cuts its work into blocks of queries, and how a block gets its weights. Both
// directions build on it.
#pragma once

#include "base/parallel.h"
#include "ops/fused/attend.h"
#include "ops/fused/scores.h"
#include "ops/linear/matrix.h"

enum { BLOCK_QUERIES = 144 };

typedef struct {
    const AttentionTask *task;
    int64_t items, queries, size, keys, value_size;
    const ScoreMath *math;
    int64_t score_size;         // in bytes
    int64_t block_rows, blocks; // `blocks` is for each item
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
    Span keys;        // that it works on; at first all that any of the queries sees
} Block;

// For blocks that hold the scores of so many keys at a time, at most.
Stack stack_of(const AttentionTask *task, int64_t held_keys);
// Gives each worker a buffer of so many scores. The body's context is the stack.
void run_stack(Stack *stack, int64_t tasks, int64_t buffer_size, TaskBody *body);
Block block_at(const Stack *stack, int64_t item, int64_t first, void *weights);

static inline void *score_at(const Stack *stack, const void *scores, int64_t i) {
    return (char *)scores + i * stack->score_size;
}

// What lies from that row and column on.
Matrix matrix_at(const View *view, int64_t item, int64_t row, int64_t column);
// The part of an operand that the block works on.
Matrix block_operand(const Stack *stack, const Block *block, int which);
void block_multiply(const Stack *stack, Product product); // into a dense c
void store_rows(const Stack *stack, Matrix to, const void *from, int64_t rows, int64_t columns);
// Stores a block of scores in a view that has a column for every key. The others get `hidden`.
void store_scores(const Stack *stack, const View *to, const Block *block, const void *scores,
                  float hidden);

// The keys that a row sees, counted from the block's first.
Span visible_columns(const Stack *stack, const Block *block, int64_t row);
void clear_unseen(const Stack *stack, const Block *block, int64_t row, Span seen);

static inline bool shows(const Stack *stack, ScoreStage stage) {
    return stack->task->shown.data && stack->task->shown_stage == stage;
}

// Each step works in the block's weights.
void multiply_keys(const Stack *stack, const Block *block);
// Scales, caps and masks the products that a row sees, and returns them.
void *score_row(const Stack *stack, const Block *block, int64_t row, Span seen, Matrix mask);
// All steps. The weights lack a factor for each row.
void weigh_block(const Stack *stack, const Block *block, double *factors);
// The first two stages have a score for every key, hidden or not.
void show_unmasked(const Stack *stack, Block block);
