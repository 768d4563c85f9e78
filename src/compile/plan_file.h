// Plans as JSON. docs/plans.md describes the format.
#pragma once

#include "base/json.h"
#include "passes/precision/precision.h"

// Version 2 adds "rescale", "target" and "widened". A plan that needs none of them is written as
// version 1, which older readers know.
enum { FIRST_PLAN_VERSION = 1, PLAN_VERSION = 2 };

// A saved plan has the decisions alone. For explaining, it also has what follows from them, and
// the nodes with nothing to decide.
json_t *plan_json(Arena *arena, const Plan *plan, bool for_explaining);

void put_dtypes(json_t *list, DTypeSet dtypes); // by their names

typedef struct {
    const char *path;
    json_t *json;
    int64_t opset;
} PlanFile;

// Also sets the policy's types and target to those of the plan.
PlanFile plan_file_read(Arena *arena, const char *path, const Model *model, Policy *policy);
// Marks the products that the file rescales, in a new plan.
void plan_file_mark_rescales(const PlanFile *file, Plan *plan);
// Makes the file's decisions in a new plan. Fails unless it has exactly the model's.
void plan_file_replay(const PlanFile *file, Plan *plan);

// Which subgraph the slot is in, such as "loop_out/body"; empty for the main graph.
const char *slot_scope(Arena *arena, const Plan *plan, const Slot *slot);
// The list of a plan file that holds slots of this kind.
const char *slot_list(SlotKind kind);
