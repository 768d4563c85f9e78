// What the runtime knows about a model before it sees any shape: the order of steps, and how long
// each value's memory is needed. A program is immutable.
#pragma once

#include "ir/ir.h"

typedef VEC(const Value *) Values;
typedef VEC(uint32_t) ValueIds;

// It repeats what a plan needs of its node, which is seldom in the cache after a run.
typedef struct {
    const Node *node;
    uint32_t id; // the node's
    bool is_view;
    ValueIds reads, writes; // without constants, or what is omitted
    ValueIds dying;         // owners of memory that no later step reads
} Step;

// One graph.
typedef struct {
    const Graph *graph;
    VEC(Step) steps;    // one for each node, and a last one for the graph's results
    Values arguments;   // its inputs, and the outer values that its own nodes read, constants aside
    size_t write_count; // of all its steps
} Routine;

typedef struct {
    const Value *owner; // whose memory it lies in; null for a view of what outlives the run
    // Of an owner, counting its views: the last step that reads it, and whether it leaves the
    // graph.
    size_t last_step;
    bool escapes;
    size_t output; // if it escapes, one of the graph's outputs that it becomes
} Lifetime;

typedef struct {
    const Model *model;
    Routine *routines;   // by graph id
    Lifetime *lifetimes; // by value id, for the outputs of nodes
} Program;

Program program_new(Arena *arena, const Model *model);

static inline bool value_is_constant(const Value *value) {
    return value->initializer && !value->is_input;
}
