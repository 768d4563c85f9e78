// The ranges of a strict model's tensors, in constant memory however often it runs.
#pragma once

#include "measure/strict_model.h"
#include "passes/precision/measured.h"

// For the values of a strict model's source. They grow in this arena.
Ranges *ranges_new(Arena *arena, const Model *source);
// Runs the strict model, and takes in its inputs and all that it computes. The watcher may be null.
Outcome ranges_run(Arena *arena, Ranges *ranges, const StrictModel *strict, NamedTensors inputs,
                   const Watcher *watcher);
// Takes in the ranges of other runs of the same model.
void ranges_merge(Ranges *ranges, const Ranges *others);
Range literal_range(const Literal *literal); // of a dense one of fp32 or a half type
