// The steps of the functions in training.h, in the order in which they are taken.
#pragma once

#include "passes/autodiff/routes.h"
#include "passes/autodiff/training.h"

// ---- On the model that was given.

// Returns how many weights it added.
size_t untie_weights(Model *model, bool as_first_release);
// For LOSS_CUSTOM, once the loss source is settled: adds the other outputs, unless one was named.
void choose_custom_sources(Arena *arena, const Model *model, const TrainingRequest *request,
                           Training *training);
// Sets the loss source and the class hint.
void choose_loss_source(Arena *arena, const Model *model, const TrainingRequest *request,
                        Training *training);
// These three set what they are named for. A head may change the loss source.
void add_head(Arena *arena, Model *model, const TrainingRequest *request, Training *training);
void add_adapters(Arena *arena, Model *model, const TrainingRequest *request, Training *training);
void tie_weights(Arena *arena, Model *model, Training *training);
// Sets the parameters, the statistics and the frozen weights.
void choose_weights(Arena *arena, const Model *model, const TrainingRequest *request,
                    Training *training);

// ---- On a copy, which becomes a TrainingGraph.

struct TrainingDraft {
    Arena *arena;
    Model *model;
    Training *training;
    const TrainingRequest *request;
    bool is_step; // else it is the evaluation
    Value **parameters, **statistics;
    Value **new_statistics;
    Node *objective;
    TrainingGraph *result; // one of the training's
};

// The value without the Casts and Identities that lead to it.
Value *behind_copies(Value *value);

// Settles what Dropout's training_mode inputs say, and drops the seeds of random operators.
void set_random_modes(TrainingDraft *draft);
// For LOSS_NEXT_TOKEN: takes a decoder's caches off the inputs, and tells what the others are.
void empty_caches(TrainingDraft *draft);
// The output that the loss judges, but without a final Softmax or Sigmoid that the loss includes.
Value *prediction_for(TrainingDraft *draft, LossKind loss);
// For LOSS_CUSTOM: the outputs that take a gradient, as one tensor.
Value *joined_outputs(const TrainingDraft *draft);
// Has each BatchNormalization use the batch's statistics or the running ones.
void set_batch_norm_modes(TrainingDraft *draft);
// Takes out the nodes that only copy, or branch between views, so that none needs a gradient.
void drop_copies(Model *model);
// Appends the objective. The target is null for LOSS_MODEL.
Node *add_objective(TrainingDraft *draft, LossKind loss, Value *prediction, Value *target,
                    Value *scale);
// For LOSS_MODEL: sets the divisor, and gives the objective its count.
void find_divisor(TrainingDraft *draft, bool is_declared_one);
// After fusion: lets a next-token objective do the output layer's work, if that gives its logits.
void fuse_output_layer(TrainingDraft *draft);

// Appends the backward pass, from the gradient of one value, and returns those of the parameters.
Value **differentiate(TrainingDraft *draft, Value *value, Value *gradient);

// Has the backward pass compute most activations again, so that they need not be kept for it.
void recompute_activations(TrainingDraft *draft);

// ---- Shared by several steps.

bool is_declared_single(const Declaration *output);
bool is_dropout_off(const Node *dropout);
// Whether a BatchNormalization in training mode has no running statistics to use instead: its
// statistics are computed, or it standardises a weight.
bool always_measures(const Node *norm);
// By value id: whether a gradient flows back to it from `goal`.
bool *values_behind(Arena *arena, const Model *model, const Value *goal);
// The same from all the outputs that the loss reads.
bool *values_behind_loss(Arena *arena, const Model *model, const Training *training);

#define ADD_NOTE(arena, training, ...)                                                             \
    PUSH(arena, (training)->notes, arena_format(arena, __VA_ARGS__))
