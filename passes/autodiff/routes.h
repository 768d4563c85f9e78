// Which way gradients take through a model. That is through the float inputs of each node, but for
// rounding. Rounding passes no gradient, unless the graph shows that one is meant to go straight
// through it.
#pragma once

#include "ops/op.h"

typedef struct {
    const bool *is_code; // by value id: see find_codes()
    // These are by node id, and null once the routes are laid.
    struct Port *through; // the input, maybe another node's, that gets the node's whole gradient
    InputSet *closed;     // scales and zero points
    uint32_t node_count;
} Routes;

// ---- routes.c

const Routes *find_routes(Arena *arena, const Model *model);
// Writes them into the graph as nodes, so that they last through fusion. The model may have got
// Casts since they were found.
void lay_routes(Model *model, const Routes *routes);
const Routes *laid_routes(Arena *arena, const Model *model);
void remove_routes(Model *model);

// The value that gets the node's gradient in place of its inputs; else null.
const Value *straight_through(const Routes *routes, const Node *node);
bool passes_gradient(const Routes *routes, const Node *node, size_t input);
// Whether a gradient that reaches this node of a laid model takes no notice of some rounding.
bool hides_rounding(const Node *node);

// ---- codes.c

// By value id: the integers that stand for a float tensor which the graph quantises, and their
// products. They have gradients, in fp32.
const bool *find_codes(Arena *arena, const Model *model);
// Whether the node passes a gradient to such an input.
bool takes_codes(const Node *node, size_t input);
// Whether a float is such codes, still without their scale.
bool is_unscaled(const bool *is_code, const Value *value);
// Makes float products of those that multiply such codes, so that the usual rules apply.
void multiply_codes_as_floats(Model *model);
