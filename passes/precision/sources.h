// The walk that keeps in fp32 all the arithmetic behind a tensor that must be exact. It stops at a
// layer with a learned weight.
#pragma once

#include "passes/precision/steps.h"

typedef struct {
    Plan *plan;
    Layers *layers;
    Arena *arena;
    bool *seen;               // by value id, over all the walks, so that they take linear time
    bool passes_small_layers; // of a few learned weights, which cost little in fp32
    VEC(const Value *) pending;
} Walk;

Walk walk_new(Arena *arena, Plan *plan, Layers *layers);
// Protects the reader of the use, and what its value comes from.
void protect_sources(Walk *walk, const Use *use, Cause cause, const char *goal);
// The same for every input of a node.
void protect_with_sources(Walk *walk, const Node *node, Cause cause, const char *goal);
