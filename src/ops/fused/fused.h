// The operators that passes/fuse makes, for inference and for training. Each reads and writes any
// float types, and computes in fp32.
#pragma once

#include "ops/op.h"

// A layer multiplies, and ends with an epilogue:
//
//     activation(clamp(sum * scale + bias + residual, low, high))
//
// The scale and the bias have an element for each channel, and the residual broadcasts. `low` and
// `high` are attributes, and so is `activation`, which names a standard operator of one input. The
// node has that operator's attributes too. A layer with more than a bias has no gradient.
enum { LAYER_X, LAYER_WEIGHTS, LAYER_BIAS, LAYER_SCALE, LAYER_RESIDUAL, LAYER_INPUTS };

// MatMul, or with the attribute `rank` Gemm's product, whose x must have at least that many axes.
// transA and transB are as for Gemm.
extern const OpDef op_FusedMatMul;
// Conv, or with the attribute `transposed` ConvTranspose. With `channels_last`, x and the result
// have their channels on the last axis. The weights always lie as in ONNX.
extern const OpDef op_FusedConv;

static inline bool is_layer(const Node *node) {
    return node->def == &op_FusedMatMul || node->def == &op_FusedConv;
}

// A depthwise FusedConv whose x first goes through one with a window of one element: the expansion.
// Both have the channels last, no residual, and the same clamp and activation.
enum { EXPANSION_WEIGHTS = LAYER_INPUTS, EXPANSION_BIAS, EXPANSION_SCALE, EXPANSION_INPUTS };
extern const OpDef op_FusedExpandingConv;

// Pooling on one or two axes, with the channels last. A second output tells which element of x each
// maximum is.
extern const OpDef op_FusedMaxPool, op_FusedAveragePool;

// Inputs x, scale and bias, of which the last two are optional vectors. Normalises the axes from
// `axis` on by the root of their mean square plus `epsilon`, after taking off their mean if
// `centers`.
extern const OpDef op_FusedNorm;
// The batch, instance or group normalisation that the attribute `form` names. But the running
// variance takes the batch's unbiased one, as in PyTorch. The first may have `channels_last`.
extern const OpDef op_FusedChannelNorm;
void make_channel_norm(Node *node); // of a standard one
// Its instance or group form with the channels last, and without a gradient. If the last two inputs
// are there, the model reshapes x to the first before it, and the result to the second, whose
// length is x's rank. That is how exporters spell a group normalisation. `allowzero` is for both.
enum { GROUP_NORM_SCALE = 1, GROUP_NORM_BIAS, GROUP_NORM_GROUPED, GROUP_NORM_RESTORED };
extern const OpDef op_FusedGroupNorm;

// x * cos + Concat(-x[..., split:], x[..., :split]) * sin, which broadcasts.
enum { ROTARY_X, ROTARY_COS, ROTARY_SIN, ROTARY_SPLIT, ROTARY_INPUTS };
extern const OpDef op_FusedRotary;

// Softmax, but a line of NaN becomes zeros, as PyTorch has it for queries that see no key.
extern const OpDef op_SafeSoftmax;

// softmax(scale * q @ keys + mask) @ v, where @ is MatMul and the mask is optional. q and keys have
// at least two axes. The attributes q_perm, keys_perm, v_perm and y_perm transpose the operands and
// the result. With `zeroes_nan`, weights that are NaN become 0.
enum { ATTENTION_Q, ATTENTION_KEYS, ATTENTION_V, ATTENTION_MASK, ATTENTION_INPUTS };
extern const OpDef op_FusedAttention;
