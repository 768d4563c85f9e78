// Finding where a run first overflowed.
#pragma once

#include "runtime/executor.h"

typedef struct {
    const Value *value; // null while none is found
    bool is_nan;
} Overflow;

// Notes the first tensor that is worse than all that it was computed from. So the infinities of a
// mask, which come from a constant or an input, are not blamed.
Watcher overflow_watcher(Overflow *first);
