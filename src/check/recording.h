// A bounded record of all that a strict model computes in one run. A small tensor is kept whole,
// and a large one at scattered positions.
#pragma once

#include "measure/difference.h"
#include "measure/strict_model.h"

typedef struct Recording Recording;

Recording *recording_new(Arena *arena, const StrictModel *strict, NamedTensors inputs);

// Adds the difference between these elements and those that the source's value had the `run`th time
// that it was computed. Returns false if that was not recorded.
bool recording_compare(const Recording *recording, const Value *value, size_t run,
                       const float *elements, int64_t count, Difference *difference);

// A mask's -1e9 or -FLT_MAX means the same as any other number that a softmax turns into zero.
static inline bool both_are_masked(float result, float reference) {
    return reference <= -1e8f && result <= -1e4f;
}
