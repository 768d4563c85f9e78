// The one way from a model to what the executor runs.
#pragma once

#include "ir/ir.h"
#include "ops/arithmetic.h"

typedef struct {
    bool strict; // every half tensor is rounded, and no nodes are fused
    Arithmetic arithmetic;
    // For measuring: no arithmetic is folded away, and random operators draw the same each time.
    bool is_watched;
} PipelineOptions;

// A typed copy for passes to change, with its functions inlined.
Model *model_working_copy(Arena *arena, const Model *model);

// A copy of the model that is ready for executor_new().
Model *pipeline_run(Arena *arena, const Model *source, PipelineOptions options);
