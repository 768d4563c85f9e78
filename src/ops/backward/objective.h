// What training minimises. The conventions are PyTorch's: a mean over all terms.
#pragma once

#include "ops/op.h"

typedef enum {
    LOSS_MSE,
    LOSS_CROSS_ENTROPY,
    LOSS_BCE,
    LOSS_MODEL,
    LOSS_NEXT_TOKEN,
    LOSS_CUSTOM
} LossKind;

// Whether it is a cross-entropy, whose labels are class indices.
static inline bool loss_takes_classes(LossKind loss) {
    return loss == LOSS_CROSS_ENTROPY || loss == LOSS_NEXT_TOKEN;
}

// The label that cross-entropy ignores.
enum { IGNORED_LABEL = -100 };

// Where the classes lie, as far as the graph tells.
typedef struct {
    int64_t axis;
    bool is_certain; // else it only decides between axis 1 and the last, if the labels fit both
} ClassHint;

// The axis of the scores that the labels lack. Fails if there is none.
int class_axis(const Shape *scores, const Shape *labels, ClassHint hint);
// The same for a language model, whose labels are [batch, tokens].
int token_class_axis(const Shape *scores, const Shape *labels, ClassHint hint);
// What each position is to predict: the label after its own. Fails if any is out of range.
const int64_t *next_tokens(Arena *arena, const Tensor *labels, int64_t classes);

enum { OBJECTIVE_PREDICTION, OBJECTIVE_TARGET, OBJECTIVE_SCALE };
enum { OBJECTIVE_LOSS, OBJECTIVE_WEIGHT, OBJECTIVE_CORRECT, OBJECTIVE_GRADIENT };

// Gives the loss, the number of its terms, how many of those were predicted right, and optionally
// the prediction's gradient times the scale. Cross-entropy and bce take logits. For LOSS_MODEL the
// prediction is the loss, and the number of terms is the target, or else 1. Attributes: `kind`,
// `labels` (their name), `smoothing`, and the ClassHint's `axis` and `is_certain`.
// For LOSS_CUSTOM the target is the prediction's gradient, in any shape, or a scalar if the
// gradient is not wanted. The loss is then 0, of one term.
extern const OpDef op_Objective;

// LOSS_NEXT_TOKEN of z = gain * (hidden @ weights + bias), or of cap * tanh(z) if `cap` is not 0.
// `transB` is as for Gemm. From OBJECTIVE_GRADIENT on, the outputs are the gradients of the first
// three inputs. It reads quantised weights from their literal.
enum { LINEAR_HIDDEN, LINEAR_WEIGHTS, LINEAR_BIAS, LINEAR_TARGET, LINEAR_SCALE, LINEAR_INPUTS };
extern const OpDef op_LinearObjective;
