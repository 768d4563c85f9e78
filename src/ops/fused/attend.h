// The one attention, forward and backward. The standard operators and the fused one each describe
// their call as this task.
#pragma once

#include "ops/fused/fused.h"
#include "ops/view.h"

// What becomes of a query whose weights would be NaN.
typedef enum { NAN_STAYS, ZERO_IF_ALL_HIDDEN, ZERO_FOR_ANY_NAN } NanRule;

// Numbered as qk_matmul_output_mode.
typedef enum { STAGE_PRODUCT, STAGE_CAPPED, STAGE_MASKED, STAGE_WEIGHTS } ScoreStage;

// A query sees the key at its own position, and so many on either side.
typedef struct {
    int64_t left, right;
} Window;
enum { UNBOUNDED = -1 };

// Each view is a stack of matrices, and all are broadcast to one stack.
typedef struct {
    const OpCall *call;
    DType dtype; // of the scores: fp32 or, going forward, fp64. Then all operands are fp64 too
    // q is [queries, size], the keys are [size, count], and v is [count, value size]. The mask has
    // the scores' type and may have no data. It hides the keys past its last column.
    View operands[ATTENTION_INPUTS];
    View y; // the result or, going backward, its gradient
    double scale, softcap;
    NanRule nan_rule;
    Window window;
    int64_t past; // the position of the first query
    // The keys before the padding, along the stack's first axis; or null. They take the place of
    // `past`: the last query is at the position of the last of these keys.
    const int64_t *lengths;
    View shown; // without data, unless it is to get the scores at this stage:
    ScoreStage shown_stage;
    bool queries_are_heads; // of one token, so all have the first one's position
} AttentionTask;

// Splits the heads, which are the third axis from the end, into groups. A shared view has one
// matrix for each group, and its stride leads from one of those to the next.
View view_grouped(View view, int64_t group, bool is_shared);
// Views of keys and values that may be strided. Where both repeat each head, as exports of
// grouped-query attention do, it returns how often, and they are shared views for such groups.
int64_t view_repeated_heads(Arena *arena, const Tensor *keys, const Tensor *values, View views[2]);

void attend(const AttentionTask *task);
// Fills the given gradients that have data. Each is broadcast as its operand is.
void attend_backward(const AttentionTask *task, const View *given);
