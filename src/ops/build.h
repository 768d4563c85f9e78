// Adding operators to a typed graph.
#pragma once

#include "ir/attribute.h"

// node_new(), with the schema and the definition of a standard operator, or of one of ampc's own.
Node *op_node_new(Graph *graph, Node *previous, const char *op_type, size_t inputs, size_t outputs);
Node *def_node_new(Graph *graph, Node *previous, const struct OpDef *def, size_t inputs,
                   size_t outputs);
// Makes a node another operator, with the inputs, outputs and attributes that it has.
void redefine_node(Node *node, const struct OpDef *def);

// A Cast of `value`, put in `graph` after `previous`. Its result is named after the value and type.
Node *cast_new(Graph *graph, Node *previous, Value *value, DType dtype);

// A list of values and its length, as two arguments.
#define VALUES(...) (Value *[]){__VA_ARGS__}, sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *)

// These set something of a new value or its node, and return the value.
Value *with_int(Value *value, const char *name, int64_t setting);
Value *with_ints(Value *value, const char *name, Ints setting);
Value *with_float(Value *value, const char *name, float setting);
Value *with_type(Value *value, DType dtype);
