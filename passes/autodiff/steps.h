// The steps of training_new(), in the order in which it takes them.
#pragma once

#include "passes/autodiff/training.h"

// ---- On the model that was given.

void untie_weights(Arena *arena, Model *model, Training *training);
// Sets the loss source and the class hint.
void choose_loss_source(const Model *model, LossKind loss, Training *training);
// Sets the parameters and the statistics.
void choose_weights(Arena *arena, const Model *model, const WeightRules *rules, Training *training);

// ---- On a copy, which becomes a TrainingGraph.

// What is known of a node of the copy.
typedef struct {
    const Node *source; // as in TrainingGraph
    bool is_exact;      // it is in fp32 by the user's rule or a protection, so its gradient is too
} Descent;

typedef struct {
    Arena *arena;
    Model *model;
    const Training *training;
    bool is_step; // else it is the evaluation
    Value **parameters, **statistics;
    Value **new_statistics;
    VEC(Descent) descents;     // by node id
    VEC(const Shape *) shapes; // by value id, of the parameters
} Draft;

Descent *descent_of(Draft *draft, const Node *node);
// Gives the nodes made since `first_id` that descent. They must all follow `previous`, in a row.
void inherit_after(Draft *draft, const Node *previous, uint32_t first_id, Descent descent);
// Gives each node that has no source that of its neighbours. A Cast serves its half side.
void complete_descents(Draft *draft);
// The shape of a parameter or a constant, also behind Casts; else null.
const Shape *known_shape(const Draft *draft, const Value *value);
// The value without the Casts and Identities that lead to it.
Value *behind_copies(Value *value);

// Settles what Dropout's training_mode inputs say, and drops the seeds of random operators.
void set_random_modes(Draft *draft);
// The output that the loss judges, but without a final Softmax or Sigmoid that the loss includes.
Value *prediction_for(Draft *draft, LossKind loss);
// Has each BatchNormalization use the batch's statistics or the running ones.
void set_batch_norm_modes(Draft *draft);
// Replaces what exporters spell out with the operators that train faster.
void simplify_for_training(Draft *draft);
// Appends the objective. The target is null for LOSS_MODEL.
Node *add_objective(Draft *draft, LossKind loss, Value *prediction, Value *target, Value *scale);

// Appends the backward pass, from the gradient of one value, and returns those of the parameters.
Value **differentiate(Draft *draft, Value *value, Value *gradient);

// Has kernels read and write half tensors themselves where they can, and widens for the others.
void settle_storage(Draft *draft, HalfWeights *half_weights);

// ---- Shared by several steps.

// Whether the node casts a half type to fp32, or the other way.
bool is_widening(const Node *node);
bool is_narrowing(const Node *node);
// Whether no other node reads more of the value than its shape.
bool is_read_only_by(const Value *value, const Node *node);
bool is_dropout_off(const Node *dropout);
// By value id: whether a gradient flows back to it from `goal`.
bool *values_behind(Arena *arena, const Model *model, const Value *goal);

#define ADD_NOTE(arena, training, ...)                                                             \
    PUSH(arena, (training)->notes, arena_format(arena, __VA_ARGS__))
