// The gradients of reductions and of global pooling.
#include <tgmath.h>

#include "ops/backward/rules.h"
#include "ops/elementwise/derivative.h"
#include "ops/elementwise/vector_math.h"
#include "ops/layers/expect.h"
#include "ops/reduce/fold.h"

// From a reduction's result, its axes, and the shape that it was given.
static void keep_dims_shape(const OpCall *call) {
    Shape shape = tensor_as_shape(call->in[2]);
    call->out[0]->shape = shape_folded(&shape, reduced_axes(call, shape.rank), true);
}

static const OpDef op_KeepDims = {AMPC_OP("KeepDims", "CbB", "C"), .traits = OP_MOVES | OP_VIEW,
                                  .shape = keep_dims_shape, .shape_inputs = INPUT(1) | INPUT(2)};

// Something shaped like the result, made to broadcast against the input.
static Value *aligned(Backward *b, Value *value) {
    if (attr_int(b->node, "keepdims", 1))
        return value;
    return with_attributes(b, EMIT_OP(b, &op_KeepDims, value, b->x[1], emit_shape(b, b->x[0])));
}

static void give_spread(Backward *b, Value *dy) {
    Value *rounded = emit_cast(b, aligned(b, dy), b->operands[0].dtype);
    give(b, 0, EMIT(b, "Expand", rounded, emit_shape(b, b->x[0])));
}

static Value *emit_count(Backward *b, Value *value) {
    return emit_cast(b, with_type(EMIT(b, "Size", value), DTYPE_I64), DTYPE_F32);
}

void reduce_sum_gradient(Backward *b) {
    give_spread(b, b->dy);
}

void reduce_mean_gradient(Backward *b) {
    Value *share = emit_ratio_or_zero(b, emit_count(b, b->y), emit_count(b, b->x[0]));
    give_spread(b, EMIT(b, "Mul", b->dy, share));
}

// Elements that tie share the gradient.
void reduce_extreme_gradient(Backward *b) {
    Value *y = aligned(b, b->y), *wins = emit_where_equal(b, emit_scalar(b, 1), b->x[0], y);
    give(b, 0, EMIT(b, "Mul", wins, EMIT(b, "Div", aligned(b, b->dy), emit_sum_to(b, wins, y))));
}

// `a` is the element, and `b` the number of zeros in its product. dy has the other factors.
PARTIAL(ProductGrad, b == 0 ? dy / a : (b == 1 && a == 0 ? dy : 0))

void reduce_prod_gradient(Backward *b) {
    Value *x = b->x[0], *dy = aligned(b, b->dy);
    Value *is_zero = emit_where_equal(b, emit_scalar(b, 1), x, emit_scalar(b, 0));
    Value *product = with_attributes(b, EMIT(b, "ReduceProd", EMIT(b, "Add", x, is_zero), b->x[1]));
    Value *scaled = EMIT(b, "Mul", dy, aligned(b, product));
    give(b, 0, EMIT_OP(b, &op_ProductGrad, scaled, x, emit_sum_to(b, is_zero, dy)));
}

void reduce_l1_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Mul", EMIT(b, "Sign", b->x[0]), aligned(b, b->dy)));
}

void reduce_l2_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Mul", b->x[0], aligned(b, emit_ratio_or_zero(b, b->dy, b->y))));
}

void reduce_sum_square_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Mul", b->x[0], aligned(b, emit_times(b, b->dy, 2))));
}

void reduce_log_sum_gradient(Backward *b) {
    give_spread(b, EMIT(b, "Div", b->dy, EMIT(b, "Exp", b->y)));
}

PARTIAL(LogSumExpGrad, vector_exp(a - b) * dy, .cost = COST_POLYNOMIAL)

void reduce_log_sum_exp_gradient(Backward *b) {
    give(b, 0, EMIT_OP(b, &op_LogSumExpGrad, aligned(b, b->dy), b->x[0], aligned(b, b->y)));
}

// `a` is the element, and `b` the norm.
PARTIAL(NormGrad, a == 0 ? 0 : dy * copysign(pow(fabs(a) / b, alpha - 1), a), .cost = COST_CALL,
        .alpha = (double)norm_order(node))

void global_lp_gradient(Backward *b) {
    give(b, 0, with_attributes(b, EMIT_OP(b, &op_NormGrad, b->dy, b->x[0], b->y)));
}
