// The JSON reports. Their keys are part of the API: add, but never rename or remove.
#pragma once

#include "api/api.h"
#include "api/json.h"

typedef struct Conversion {
    const ampc_model *source;
    const Plan *plan;
    size_t casts, inlined_calls;
    json_t *accuracy; // null unless it was calibrated
} Conversion;

// Fails if the model was only loaded.
const Conversion *conversion_of(const ampc_model *model);

uint64_t model_file_size(const Model *model);

json_t *contents_json(Arena *arena, const Model *model);
json_t *summary_json(Arena *arena, const Conversion *conversion);

// The float type that a converted node works in: a half type if it has any, else fp32, else none.
DType node_precision(const Node *node);
