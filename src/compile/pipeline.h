// The one way from a model to what the executor runs.
#pragma once

#include "passes/autodiff/training.h"

typedef struct {
    bool strict; // every half tensor is rounded, and no nodes are fused
    Arithmetic arithmetic;
    // For measuring: no arithmetic is folded away, and random operators draw the same each time.
    bool is_watched;
    const size_t *last_position; // the output that is to have only that; may be null
} PipelineOptions;

// A typed copy for passes to change, with its functions inlined.
Model *model_working_copy(Arena *arena, const Model *model);

// A copy of the model that is ready for executor_new().
Model *pipeline_run(Arena *arena, const Model *source, PipelineOptions options);

// The weights that are not trained, held once for all of a trainer's graphs.
typedef struct {
    Arena *arena;
    Map elements;
} FrozenWeights;

// The graphs that train and evaluate a working copy, which changes as training_new() says.
const Training *pipeline_train(Arena *arena, Model *model, const TrainingRequest *request,
                               FrozenWeights *frozen);
// Another step graph for the same model and training, as for a request that wants the outputs.
const TrainingGraph *pipeline_step(Arena *arena, const Model *model, const Training *training,
                                   const TrainingRequest *request, FrozenWeights *frozen);
