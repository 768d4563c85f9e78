#pragma once

#include "ir/ir.h"

// Checks the IR's invariants: use lists, one definition per value, definitions before uses and in
// scope, and each known type legal for its node's schema. A violation is a bug in the pass named.
void model_verify(const Model *model, const char *after_pass);

// Fails unless the node has the inputs, outputs and attributes that its schema demands.
void node_check_form(const Node *node);
bool schema_has_attribute(const struct Schema *schema, const char *name);
// Fails if it has an attribute that its schema lacks. ampc's passes may add some of their own.
void node_check_attributes(const Node *node);
// Fails if a known type is illegal, or two differ that share a type variable.
void node_check_types(const Node *node);

// The limits on subgraphs, which reading and inlining both enforce. The main graph has depth 0.
void check_graph_depth(int depth);
void check_subgraph_count(const Node *node);
