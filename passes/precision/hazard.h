// What narrowing would do to a constant.
#pragma once

#include "ir/literal.h"

enum {
    HAZARD_OVERFLOW = 1 << 0, // a finite element is beyond the half type's largest
    HAZARD_LOSSY = 1 << 1,    // it changes by more than rounding explains: its elements are tiny
    HAZARD_LOSSY_SCALAR = 1 << 2, // the same of a single number, which may be an epsilon
    HAZARD_NEAR_ONE = 1 << 3,     // a scalar whose distance from 1 or -1 would be lost
    HAZARD_SUBNORMAL = 1 << 4,    // some element is tiny, which matters in a divisor
};
typedef uint8_t Hazards;

// For a dense literal of any runnable type.
Hazards literal_hazards(const Literal *literal, DType half);
Hazards scalar_hazards(float value, DType half);
