// The gradient rules that lie apart from an operator that has them: in this folder or in ../fused,
// beside the backward kernels that they emit.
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
GradientRule gather_gradient, top_k_gradient, sequence_at_gradient;
GradientRule resize_gradient, grid_sample_gradient, affine_grid_gradient;
GradientRule reduce_sum_gradient, reduce_mean_gradient, reduce_extreme_gradient,
    reduce_prod_gradient, reduce_l1_gradient, reduce_l2_gradient, reduce_sum_square_gradient,
    reduce_log_sum_gradient, reduce_log_sum_exp_gradient;
GradientRule global_lp_gradient;

Value *emit_log_softmax_gradient(Backward *b, Value *dy, Value *y, int64_t axis);
