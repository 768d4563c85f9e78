// How a quantised model marks its integer arithmetic: an operator between DequantizeLinear and
// QuantizeLinear nodes is a group, which a runtime runs as one integer kernel if it finds it whole.
#pragma once

#include "ops/op.h"

// Both take onnxruntime's namesakes too.
static inline bool is_quantizer(const Node *node) {
    return node->def &&
           (same(node->op_type, "QuantizeLinear") || same(node->op_type, "DynamicQuantizeLinear"));
}

static inline bool is_dequantizer(const Node *node) {
    return node && node->def && same(node->op_type, "DequantizeLinear");
}

bool is_quantized_group(const Node *node);
// One that unpacks a weight for float arithmetic follows that arithmetic.
PrecisionClass classify_dequantizer(const Node *node);
// No result of a dequantiser is larger. It is 0 unless the scales are fp32 constants.
float dequantized_bound(const Node *node);
