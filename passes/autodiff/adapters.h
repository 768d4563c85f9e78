// Low-rank adapters (LoRA). A layer's weight W stays frozen, and the layer computes as if it were
// W + scale * A * B, where A is [inputs, rank] and B is [rank, outputs].
#pragma once

#include "passes/precision/policy.h"

typedef struct {
    int64_t rank; // 0 for no adapters
    double alpha; // the scale is alpha / rank
    Patterns targets;
} AdapterRequest;

typedef struct {
    const char *module; // the weight's own name where that is not known
    const Value *weight;
    Value *a, *b;
    float scale;
    Shape filters;      // the shape of a convolution's W; else of rank 0
    bool is_transposed; // W is stored as [outputs, inputs]
    bool can_merge;     // else W is quantised, or also serves a node without the adapter
} Adapter;
typedef VEC(Adapter) Adapters;

// Adds the nodes of the adapters that cannot be merged to a copy of the model as it was before it
// had any, with weights of the same names.
void attach_unmerged(Model *copy, const Adapters *adapters);
