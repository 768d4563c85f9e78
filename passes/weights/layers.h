// Which nodes are layers with a learned weight. What comes out of one is an estimate, which one
// more rounding does not spoil, so the protections' walks end there.
#pragma once

#include "ir/ir.h"

typedef struct Layers Layers;

Layers *find_layers(Arena *arena, const Model *model);

// The stored tensor behind the learned weight of a matrix product, a convolution or the like; null
// if the node has none. The weight may be computed from it, as a dequantised or sliced one is.
const Literal *learned_weight_of(Layers *layers, const Node *node);
// Whether no float that varies goes into the value.
bool is_constant(const Layers *layers, const Value *value);
// Whether a stored tensor turns positions or times into the angles of a sine or a cosine.
bool is_frequency(const Layers *layers, const Value *stored);
// Whether a learned layer may lie behind the value.
bool is_estimate(const Layers *layers, const Value *value);
