// The operators that passes/fuse makes. All compute in fp32.
#pragma once

#include "ops/op.h"

// A layer multiplies by constant weights, and finishes each result before it leaves the cache:
//
//     activation(clamp(sum * scale + bias + residual, low, high))
//
// Channels are its last axis. The scale and the bias have an element for each, and the residual
// broadcasts. Its attributes:
//
//     weight_dims    the dims of the model's weights; [depth, columns] for a matrix
//     low, high      by default infinite
//     activation     a standard operator of one input, whose attributes the node has too
enum { LAYER_X, LAYER_WEIGHTS, LAYER_SCALE, LAYER_BIAS, LAYER_RESIDUAL, LAYER_INPUTS };

// Its weights are panels (ops/product/blocked.h). With the attribute `rank`, x must have that.
extern const OpDef op_FusedMatMul;
// Conv on one or two axes, in one group. Its weights are panels of [taps * inputs, outputs].
extern const OpDef op_FusedConv;
// The same with a group for each of at least a panel's channels. Its weights are fp32
// [taps, channels].
extern const OpDef op_FusedDepthwiseConv;

// A FusedDepthwiseConv whose x first goes through a FusedConv with a window of one element: the
// expansion. That has no residual, and the same clamp and activation.
enum { EXPANSION_WEIGHTS = LAYER_INPUTS, EXPANSION_SCALE, EXPANSION_BIAS, EXPANSION_INPUTS };
extern const OpDef op_FusedExpandingConv;

static inline bool is_layer(const Node *node) {
    return node->def == &op_FusedMatMul || node->def == &op_FusedConv ||
           node->def == &op_FusedDepthwiseConv;
}

// Pooling on one or two axes, with the channels last.
extern const OpDef op_FusedMaxPool, op_FusedAveragePool;

// Inputs x, scale and bias, of which the last two are optional vectors. Normalises the last axis by
// the root of its mean square plus `epsilon`, after taking off its mean if `centers`.
extern const OpDef op_FusedNorm;

// softmax(scale * q @ keys + mask) @ v, where @ is MatMul and the mask is optional. q and keys have
// at least two axes. The attributes q_perm, keys_perm, v_perm and y_perm transpose the operands and
// the result. With `zeroes_nan`, weights that are NaN become 0.
enum { ATTENTION_Q, ATTENTION_KEYS, ATTENTION_V, ATTENTION_MASK, ATTENTION_INPUTS };
extern const OpDef op_FusedAttention;
