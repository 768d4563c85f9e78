// The error of every tensor of a mixed model on one sample, and where it comes from.
//
// For each node there are three results: the original's; the mixed model's; and between them the
// exact one, which the original node would compute in fp32, with its own constants, from the inputs
// that the mixed node got. The first gap is inherited, and the second is made there.
#pragma once

#include "measure/eval_set.h"

// Which node and value of the original each one of a mixed model stands for, whoever converted it.
typedef struct {
    const Node **nodes; // by the mixed model's id; null for what the converter added
    // The same, but a cast's result stands for what its input does, and a rescaled one for nothing.
    const Value **values;
} Matching;

Matching match_models(Arena *arena, const Model *original, const Model *mixed);

typedef struct {
    const char *name; // in the original; null if no constant changed
    double error;
    float before, after; // the element that changed most
} ConstantChange;

typedef struct {
    size_t order; // from 1, by when it was first computed; 0 if it never was
    size_t runs;
    bool has_reference; // or else only `made` is known
    Difference total, made, inherited;
    // Elements that are finite, not zero, or normal in the exact result, and not so here.
    int64_t overflowed, flushed, subnormal;
    float peak; // of the exact result
    ConstantChange constant;
} TensorTrace;

typedef struct {
    const Model *mixed;
    Matching matching;
    TensorTrace *tensors; // by the mixed model's value id
    double *tolerances;   // by the mixed model's output; 0 for one that the original lacks
    const char *failure;  // that ended its run, if one did
} Trace;

// Both strict models' sources are at the newest opset, so that preparing them keeps every node.
Trace trace_new(Arena *arena, const EvalSet *set, const StrictModel *mixed, size_t sample);

// ---- For trace.c

// The outputs of the original's prepared node, on its own constants and the other inputs of the
// mixed model's. Null if no constant differs, or the two cannot be compared.
const Tensor *exact_results(Arena *arena, const Node *original, const Node *mixed,
                            const Tensor *tensors, ConstantChange *change);
