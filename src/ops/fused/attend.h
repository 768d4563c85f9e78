// The one attention, forward and backward. The standard operator and the fused one each describe
// their call as this task.
#pragma once

#include "ops/fused/fused.h"
#include "ops/view.h"

// What becomes of a query whose weights would be NaN.
typedef enum { NAN_STAYS, ZERO_IF_ALL_HIDDEN, ZERO_FOR_ANY_NAN } NanRule;

// Numbered as qk_matmul_output_mode.
typedef enum { STAGE_PRODUCT, STAGE_MASKED, STAGE_CAPPED, STAGE_WEIGHTS } ScoreStage;

// Each view is a stack of matrices, and all are broadcast to one stack.
typedef struct {
    const OpCall *call;
    // q is [queries, size], the keys are [size, count], and v is [count, value size]. The mask is
    // fp32 and may have no data. It hides the keys past its last column.
    View operands[ATTENTION_INPUTS];
    View y; // the result or, going backward, its gradient
    float scale, softcap;
    NanRule nan_rule;
    bool is_causal;
    int64_t past;           // a causal query sees so many keys more than its own place
    const int64_t *lengths; // the keys before the padding, along the stack's first axis; or null
    View shown;             // without data, unless it is to get the scores at this stage:
    ScoreStage shown_stage;
} AttentionTask;

void attend(const AttentionTask *task);
// Fills the gradients that have data. Each is broadcast as its operand is.
void attend_backward(const AttentionTask *task, const View *gradients);
