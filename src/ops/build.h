// Adding operators to a typed graph.
#pragma once

#include "ir/ir.h"

// node_new(), with the schema of the model's opset and the operator's definition.
Node *op_node_new(Graph *graph, Node *previous, const char *op_type, size_t inputs, size_t outputs);

// The same for one of ampc's own operators, such as a gradient or a fusion. These have a definition
// but no schema or registry row, so they exist only in the runtime's copy of a model.
Node *private_node_new(Graph *graph, Node *previous, const struct OpDef *def, size_t inputs,
                       size_t outputs);
// Makes a node one of those, with the inputs, outputs and attributes that it has.
void redefine_node(Node *node, const struct OpDef *def);

// A Cast of `value`, put in `graph` after `previous`. Its result is named after the value and type.
Node *cast_new(Graph *graph, Node *previous, Value *value, DType dtype);
