// Making and changing the IR: the only code that touches edges and use lists. Names and lists
// are borrowed, and must live as long as the model.
#pragma once

#include "ir/ir.h"

Model *model_new(Arena *arena); // with an empty main graph
Graph *graph_new(Model *model, const char *name);

// A value of unknown type, which the caller goes on to define in one of the three ways below.
Value *value_new(Graph *graph, const char *name);
void graph_add_input(Graph *graph, Declaration declaration);
void graph_add_initializer(Graph *graph, Value *value, const Literal *literal);
void node_set_output(Node *node, size_t i, Value *value); // grows the list; null omits

// A name that no value in the model has: `wanted`, or it with a number.
const char *fresh_name(Model *model, const char *wanted);
void reserve_name(Model *model, const char *name);
// A value with a fresh name that says where it comes from: "like_suffix".
Value *value_derived(Graph *graph, const Value *like, const char *suffix, Type type);
Value *initializer_derived(Graph *graph, const Value *like, const char *suffix,
                           const Literal *literal);
// A declaration of the value's type and no shape.
Declaration declaration_for(Value *value);
void graph_set_outputs(Graph *graph, const Declaration *outputs, size_t count);
// Unlists the inputs whose `is_input` has been cleared, so that their defaults become constants.
void graph_prune_inputs(Graph *graph);
// Unlists the initializers whose literal has been cleared, and what value_info says of values that
// nothing defines any more.
void graph_prune_values(Graph *graph);

// A standard node with omitted inputs and outputs, put after `previous`, or first for null.
Node *node_new(Graph *graph, Node *previous, const char *op_type, size_t inputs, size_t outputs);
void node_set_input(Node *node, size_t i, Value *value); // grows the list; null omits
void node_truncate_inputs(Node *node, size_t count);
// Has `next` define what was output `i`, from a derived value in its place, which is returned.
Value *node_interpose(Node *node, size_t i, Node *next, const char *suffix);
void node_move(Node *node, Node *previous); // within its graph
// Drops the node's uses, its subgraphs' too. Its outputs must be unused, or defined anew.
void node_remove(Node *node);

// Changing a graph output's use changes its declaration too, and with it the output's name.
void use_set(Use *use, Value *value);
void value_replace_uses(Value *old, Value *replacement);

// Orders a graph's nodes so that values are defined before they are used, by subgraphs too.
// Nodes that are in order stay so. Fails on a cycle.
void graph_sort(Graph *graph);
