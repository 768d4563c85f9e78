// The ranges of a specimen's tensors, in constant memory however often it runs.
#pragma once

#include "api/measure/specimen.h"
#include "passes/precision/measured.h"

typedef struct {
    Arena *arena;
    const Specimen *specimen;
    Range **of; // by the id of the source's value; null for what is no float or never ran
} Ranges;

Ranges *ranges_new(Arena *arena, const Specimen *specimen);
// Runs the specimen, and takes in its inputs and all that it computes.
Outcome ranges_run(Arena *arena, Ranges *ranges, NamedTensors inputs);
