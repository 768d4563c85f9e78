// The ranges of a strict model's tensors, in constant memory however often it runs.
#pragma once

#include "measure/strict_model.h"
#include "passes/precision/measured.h"

typedef struct {
    Arena *arena;
    const StrictModel *strict;
    Range **of; // by the id of the source's value; null for what is no float or never ran
} Ranges;

Ranges *ranges_new(Arena *arena, const StrictModel *strict);
// Runs the strict model, and takes in its inputs and all that it computes.
Outcome ranges_run(Arena *arena, Ranges *ranges, NamedTensors inputs);
