// A mixed model beside its original, on data.
#pragma once

#include "api/measure/trace.h"

typedef struct {
    const Corpus *corpus; // with the original's ranges
    DType half;           // that the mixed model uses; fp16 if none
    Accuracy accuracy;
    Trace trace; // of the worst sample
} Comparison;

// The path of the data may be null.
Comparison comparison_new(Arena *arena, const ampc_model *original, const ampc_model *mixed,
                          const char *path, const ampc_options *options);
