// The steps that a trainer has taken, for its report page.
#pragma once

#include <ampc/train.h>

#include "base/arena.h"

typedef struct {
    int64_t step;
    float loss, scale;
} Point;

typedef struct {
    VEC(Point) points;
    VEC(ampc_step) events; // the steps that were skipped or validated
} History;

// Adds the step or, if it is the last one again, what has been measured since.
void history_add(Arena *arena, History *history, const ampc_step *step);
