// Constants, whether initializers or Constant nodes.
#pragma once

#include "ir/ir.h"

// What an initializer or a Constant node holds; null for any other value. An input's default
// counts, so ask `is_input` where that matters.
const Literal *value_literal(const Value *value);
// The same, or the one element that a ConstantOfShape repeats.
const Literal *stored_literal(const Value *value);
// The value before the operators that only rearrange or convert its elements.
const Value *before_rearranging(const Value *value);
// The literal of that, with its own dims and type.
const Literal *value_literal_behind(const Value *value);
// The number, if that is a single one; else NaN. Accepts null.
float scalar_behind(const Value *value);
// The literal of a dense initializer that no caller can replace. This and the next two accept null.
const Literal *constant_of(const Value *value);
// The value before the Casts between fp32 and half types that lead to it within its graph.
Value *before_casts(const Value *value);
// Tells the shape of a constant or a trained weight, also behind such Casts.
const Literal *weight_behind(const Value *value);
// Gives an initializer or a Constant node other contents, and the value their type.
void value_set_literal(Value *value, const Literal *literal);
// Adds a Constant node after `previous`, with a fresh name like `name`.
Value *constant_new(Graph *graph, Node *previous, const char *name, const Literal *literal);

// A constant with this many elements is worth a cast at run time rather than a second copy.
enum { LARGE_CONSTANT = 1024 };
// Whether a constant has the size and shape of a trained matrix or filter bank. Accepts null.
bool literal_looks_learned(const Literal *literal);

// An initializer that is also an input is a default that callers may replace. But IR version 3,
// and exporters that imitate it, list every weight as an input. Ask the first once per model.
bool lists_weights_as_inputs(const Model *model);
bool default_is_weight(const Value *input, bool lists_weights);
