// The JSON reports. Their keys are part of the API: add, but never rename or remove.
#pragma once

#include "api/json.h"
#include "passes/precision/precision.h"

typedef struct Conversion {
    const Model *original;
    const Plan *plan;
    Rewritten rewritten;
    size_t inlined_calls;
    size_t node_count; // of the nodes that were planned, which casts were then added to
    const Node **nodes;
} Conversion;

uint64_t model_file_size(const Model *model);

json_t *contents_json(Arena *arena, const Model *model);
json_t *summary_json(Arena *arena, const Conversion *conversion);
