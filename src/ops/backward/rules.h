// The gradient rules that lie in this folder, beside the backward kernels that they emit. The
// others are in their operators' files.
#pragma once

#include "ops/gradient.h"

typedef void GradientRule(Backward *b);

GradientRule product_gradient, einsum_gradient;
GradientRule conv_gradient;
GradientRule max_pool_gradient, average_pool_gradient, lp_pool_gradient, col2im_gradient;
GradientRule layer_norm_gradient, row_norm_gradient, channel_norm_gradient;
GradientRule lp_norm_gradient, lrn_gradient, mean_variance_norm_gradient;
GradientRule softmax_gradient, log_softmax_gradient;
GradientRule likelihood_gradient, cross_entropy_gradient;
GradientRule attention_gradient;
GradientRule gather_gradient, top_k_gradient, sequence_at_gradient;
GradientRule resize_gradient, grid_sample_gradient, affine_grid_gradient;
GradientRule reduce_sum_gradient, reduce_mean_gradient, reduce_extreme_gradient,
    reduce_prod_gradient, reduce_l1_gradient, reduce_l2_gradient, reduce_sum_square_gradient,
    reduce_log_sum_gradient, reduce_log_sum_exp_gradient;
GradientRule global_lp_gradient;

Value *emit_log_softmax_gradient(Backward *b, Value *dy, Value *y, int64_t axis);

// ---- Forward operators of the training graph. Each takes and gives any float types.

// MatMul of inputs 0 and 1, plus an optional row. transA and transB are as for Gemm.
extern const OpDef op_Linear;
// The standard normalisation that the attribute `form` names. But
// the running variance takes the batch's unbiased one, as in PyTorch.
extern const OpDef op_ChannelNorm;
// Attention's first output.
extern const OpDef op_Attend;
// Softmax, or with the attribute `log` LogSoftmax. With `zeroes_nan`, a line of NaN becomes zeros.
extern const OpDef op_LineSoftmax;
