// The steps of plan_decide(), in the order in which it takes them.
#pragma once

#include "passes/precision/precision.h"
#include "passes/weights/layers.h"

void apply_rules(Plan *plan);
void choose_interface(Plan *plan);

void protect_normalizations(Plan *plan);
void protect_from_constants(Plan *plan, Progress *progress);
void protect_indices(Plan *plan, Layers *layers);
void protect_differences(Plan *plan, Layers *layers);
void protect_quantized(Plan *plan, Layers *layers);
void protect_long_sums(Plan *plan);
void protect_loop_states(Plan *plan, Layers *layers);

void keep_master_weights(Plan *plan);
void settle_followers(Plan *plan);
void choose_storage(Plan *plan);

static inline void slot_decide(Slot *slot, bool is_half, Cause cause, const char *detail) {
    slot->is_half = is_half;
    slot->cause = cause;
    slot->detail = detail;
}

// A node as the detail of a decision: "Log 'name'".
const char *node_detail(const Plan *plan, const Node *node);

// Moves the slot to fp32, unless it is there already or the user forced it. Accepts null.
void protect_slot(Slot *slot, Cause cause, const char *detail);
void protect_node(const Plan *plan, const Node *node, Cause cause, const char *detail);
