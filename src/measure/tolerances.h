// The error that each output may have.
#pragma once

#include "compile/options.h"

typedef struct {
    const double *of; // by output
    double strictest;
} Tolerances;

// Fails if the options give one for a name that matches no output.
Tolerances tolerances_for(Arena *arena, const Graph *graph, DType half,
                          const ampc_options *options);
