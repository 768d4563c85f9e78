// Trainers that work together, and all that they tell each other through the caller's sum. Every
// rank must make the same calls. For a trainer on its own they cost nothing.
#pragma once

#include <ampc/train.h>

#include "ir/type.h"

typedef struct {
    int rank, others;
    ampc_reduce_fn *reduce;
    void *user;
    uint64_t bytes; // given to `reduce` so far
    double seconds; // spent in it, waiting for slower ranks included
} Ranks;            // zeroed means alone

void ranks_sum(Ranks *ranks, double *numbers, size_t count);
bool ranks_any(Ranks *ranks, bool vote);
// Sums `share` times each rank's vector, in buckets that travel as `dtype`.
void ranks_sum_vector(Ranks *ranks, float *vector, int64_t count, float share, DType dtype);
// The text of the lowest rank that has one; null if none has.
const char *ranks_first_text(Arena *arena, Ranks *ranks, const char *text);
