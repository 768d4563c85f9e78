// A mixed model beside its original, on data.
#pragma once

#include "check/trace.h"
#include "compile/model.h"

typedef struct {
    const EvalSet *set; // with the original's ranges
    StrictModel mixed;
    DType half; // that the mixed model uses; fp16 if none
    Accuracy accuracy;
    Trace trace;             // of the worst sample
    double error_with_steps; // where the accuracy leaves out the steps of quantisers; else NaN
} Comparison;

// A copy as a trace needs it: at the newest opset, and with a name for each of its own nodes.
const Model *model_to_compare(Arena *arena, const Model *source);

// The path of the data may be null.
Comparison comparison_new(Arena *arena, const ampc_model *original, const ampc_model *mixed,
                          const char *path, const ampc_options *options);

// Whether it passed and, if not, the node at fault and the rule that fixes it.
json_t *check_report(Arena *arena, const Comparison *comparison);
