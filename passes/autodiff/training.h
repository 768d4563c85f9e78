// From an inference model to the graphs that train and evaluate it.
//
// Needs: a typed model without function calls, as model_working_copy() gives.
// Leaves: that model with the same results, and new models for the rest of the pipeline. What
// their random operators draw depends on the seed of the run alone.
#pragma once

#include "ops/arithmetic.h"
#include "ops/backward/objective.h"
#include "passes/autodiff/adapters.h"
#include "passes/decoder.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

// One pattern of --freeze or --train, as weights/catalog.h matches it. An exact name beats a glob,
// which beats "*". Among equals the last wins.
typedef struct {
    bool trains;
    const char *pattern;
} WeightRule;
typedef VEC(WeightRule) WeightRules;

// What a new layer reads of a row's tokens.
typedef enum { POOL_DEFAULT, POOL_MEAN, POOL_FIRST, POOL_NONE } Pooling;

typedef struct {
    int64_t classes; // 0 for no new head
    Pooling pooling;
    const char *mask; // the input that tells tokens from padding; may be null
} HeadRequest;

typedef struct {
    Policy policy;
    LossKind loss;
    const char *target;  // what the labels are called
    const char *loss_on; // the output that the loss judges; null for the default
    double label_smoothing;
    WeightRules weight_rules;
    Patterns undecayed;
    HeadRequest head;
    AdapterRequest adapters;
    int64_t seed;                   // of new weights
    bool keeps_merged, keeps_apart; // what the exporter merged, and what it stored twice
    // For a run that the first release began: weights are parted as they were then, and if there
    // are these names, just they are trained.
    bool is_first_release;
    const Map *pinned_weights;
    bool recomputes;      // activations in the backward pass, in place of keeping them
    bool wants_outputs;   // the model's own, beside the loss
    bool is_forward_only; // the step graph gives no gradients
    Arithmetic arithmetic;
    const Plan *plan; // to replay, of a model whose nodes have the same ids; may be null
} TrainingRequest;

// A constant of the model that training changes. It is fed to every run, as fp32.
typedef struct {
    const char *name;
    Shape shape;
    // An initializer or a Constant node's output in the model that was given: read it with
    // value_literal(), and store the trained one with value_set_literal(). It may be half.
    Value *source;
    bool is_undecayed; // weight decay leaves it alone
    const char *path;  // its name in its framework, as far as that is known
} Weight;
typedef VEC(Weight) Weights;

typedef enum {
    NOT_FROZEN,
    FROZEN_UNLISTED, // it is no weight at all
    FROZEN_BY_RULE,
    FROZEN_BY_CHECKPOINT,
    FROZEN_BASE,
    FROZEN_QUANTIZED,
    FROZEN_CONSTANT,
    FROZEN_NUMBER,
    FROZEN_MASK,
    FROZEN_TABLE,
    FROZEN_STATISTIC,
    FROZEN_UNREACHED,
} FrozenFor;

typedef struct {
    Weight weight;
    FrozenFor reason;
} FrozenWeight;

// Two initializers of the file that are one weight.
typedef struct {
    Value *original, *copy;
    bool is_transposed;
} Tie;

typedef struct {
    const char *module; // null if there is no new head
    const Value *weight, *bias;
    bool is_transposed; // the weight has the classes first
} NewHead;

// A loss is a sum of terms over a divisor, which follows from a count that adds up over batches.
typedef struct {
    bool counts_rows;    // the count is the graph's times the batch's rows
    double least, added; // the divisor is max(count, least) + added
    bool is_none;        // the loss is a plain sum
    bool is_guess;       // the graph does not show it
} Divisor;

static inline double loss_divisor(const Divisor *divisor, double count) {
    if (divisor->is_none)
        return 1;
    return (divisor->least > 0 && count < divisor->least ? divisor->least : count) + divisor->added;
}

// A graph, and where things are among its inputs and outputs. Each index is the first of a run.
typedef struct {
    const Model *model;
    // The data come first: the model's inputs, then the labels unless the loss is the model's.
    // Labels are int64 for classes, else fp32; their shape is checked when the graph runs.
    size_t data_count;
    size_t scale_input;     // an fp32 scalar that multiplies the gradients
    size_t parameter_input; // one for each parameter
    size_t statistic_input; // one for each statistic

    size_t loss_output;    // an fp32 scalar: the batch's mean, not scaled; 0 if its weight is
    size_t weight_output;  // an fp32 scalar: the count for the training's divisor
    size_t correct_output; // an fp32 scalar: how many of them were predicted right; 0 for mse
    size_t model_output, model_output_count; // 0 of them unless they were asked for
    // The evaluation graph has none of these.
    size_t gradient_output;  // fp32, one for each parameter, times the scale and maybe not finite
    size_t statistic_output; // fp32, the new value of each statistic

    const bool *is_backward; // by node id
} TrainingGraph;

typedef struct Training {
    Weights parameters;
    Weights statistics; // the running means and variances of batch normalisation
    VEC(FrozenWeight) frozen;
    VEC(Tie) ties;
    Adapters adapters;
    NewHead head;
    uint32_t first_new_value; // the id from which values belong to the head or the adapters
    // The model before it got adapters and ties, and whether that differs from the one given.
    const Model *plain;
    bool is_edited;
    int64_t fixed_batch;  // the size that the inputs declare for axis 0; 0 if it is free
    size_t loss_source;   // the output of the model that the loss judges
    ClassHint class_hint; // for class_axis()
    Divisor divisor;
    // For LOSS_CUSTOM: all the outputs that take a gradient, the loss source first.
    VEC(size_t) custom_sources;
    // For LOSS_NEXT_TOKEN: what each of the graphs' data inputs is. Null for another loss.
    const Made *token_inputs;
    bool needs_right_padding;
    VEC(const char *) notes; // for the user
    TrainingGraph step;
    // With running statistics and without dropout. It takes the same inputs as the step.
    TrainingGraph evaluation;
} Training;

// Gives the model its head, adapters and ties, parts what an exporter merged, and chooses what is
// trained. The graphs are left to the caller. The result borrows from the model, but not from the
// request.
Training *training_new(Arena *arena, Model *model, const TrainingRequest *request);

// Has a model's batch normalisation and dropout act as they do in the evaluation graph. Its
// functions are inlined if one of their nodes has to change.
void set_inference_modes(Model *model);

// A copy of the model on its way through the pipeline, to become a TrainingGraph. A node's
// provenance tells which node of the model to deny if it overflows.
typedef struct TrainingDraft TrainingDraft;

TrainingDraft *draft_new(Arena *arena, const Model *original, Training *training,
                         const TrainingRequest *request, bool is_step);
Model *draft_model(const TrainingDraft *draft);
// Needs the newest opset. Decides the precisions, feeds the weights as inputs and appends the loss.
void pass_add_loss(TrainingDraft *draft);
// Needs a fused model. Settles the objective's form, and appends a step's backward pass.
void pass_differentiate(TrainingDraft *draft);
// Completes the training's step, with its fixed batch size, or its evaluation.
void draft_finish(TrainingDraft *draft);
