// Which of a graph's inputs a run may be given as a KvCache (ops/movement/kv_cache.h).
#pragma once

#include "ir/ir.h"

typedef struct {
    const Use *output; // of the main graph, which continues the input; null if it is no such cache
    int axis;          // may be negative
    DType dtype;       // that attention multiplies it in
} CacheRoute;

// For an input of a model that has been through pass_expose_caches().
CacheRoute cache_route(const Value *input);
