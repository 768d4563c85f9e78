// What happens to a model before its precisions are decided. None of it changes a result.
#pragma once

#include "compile/options.h"

typedef struct {
    Model *model;
    bool is_reshaped; // it differs from the original by more than its inlined functions
} Prepared;

// A working copy at the opset that the policy needs, or at a plan's unless that is 0. Leaves in the
// policy's `widened` the types that the model had.
Prepared prepare_model(Arena *arena, const Model *original, Policy *policy, int64_t planned_opset,
                       const ampc_options *options);
