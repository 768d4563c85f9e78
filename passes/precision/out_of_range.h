// What becomes of the numbers that a plan's half type cannot hold, where a user would not expect
// any: in the constants of a model that was half already, and in a mask's fill.
#pragma once

#include "passes/precision/precision.h"

typedef struct {
    const char *name; // of the constant
    int64_t count;    // of such elements in it
    float value;      // the largest of them
    float became;     // which is that same value if the constant is stored in fp32
} OutOfRange;
typedef VEC(OutOfRange) OutOfRangeList;

// For a settled plan, before it is applied. The list is in the plan's arena.
OutOfRangeList find_out_of_range(const Plan *plan);
