// Gemm, for any types, factors and C.
#include <math.h>

#include "ops/backward/rules.h"
#include "ops/elementwise/formula.h"
#include "ops/fused/product.h"
#include "ops/layers/expect.h"

static void gemm_shape(const OpCall *call) {
    expect_rank("B", call->in[1], 2);
    call->out[0]->shape = product_layout(call->node, call->in[0], call->in[1]).result;
    int64_t strides[MAX_RANK];
    if (call->in[2])
        shape_strides_as(&call->in[2]->shape, &call->out[0]->shape, strides);
}

FLOAT_BINARY(weighted_sum, alpha *a + beta * b)
// Integers wrap, whatever their sign.
BINARY(weighted_integers, int64_t, (uint64_t)alpha *(uint64_t)a + (uint64_t)beta * (uint64_t)b)

static bool is_whole(double number) {
    return number == trunc(number) && fabs(number) < 0x1p63;
}

// y = alpha * y + beta * c
static void gemm_finish(const OpCall *call) {
    const Tensor *y = call->out[0], zero = {.dtype = y->dtype, .data = &(uint64_t){0}};
    Formula formula = {weighted_sum_f32, weighted_sum_f64,
                       .alpha = attr_float(call->node, "alpha", 1),
                       .beta = call->in[2] ? attr_float(call->node, "beta", 1) : 0};
    // Integers with fractional factors go through fp64, and are truncated once.
    if (is_whole(formula.alpha) && is_whole(formula.beta))
        formula.i64 = formula.u64 = weighted_integers;
    // As in BLAS, a zero beta leaves C unread, even where it is NaN.
    if (formula.beta != 0 || formula.alpha != 1)
        apply_to(y, (const Tensor *[]){y, formula.beta != 0 ? call->in[2] : &zero}, 2, formula);
}

static void gemm_run(const OpCall *call) {
    MatMulLayout layout = product_layout(call->node, call->in[0], call->in[1]);
    Product first = product_of(call->node, &layout, call->in[0], call->in[1]);
    first.dtype = call->out[0]->dtype;
    first.c = call->out[0]->data;
    first.c_stride = layout.columns;
    matrix_multiply_batch(call->multiplier, &first, &layout.batch);
    gemm_finish(call);
}

const OpDef op_Gemm = {"Gemm",
                       .traits = OP_MULTIPLIES,
                       .factor_inputs = INPUT(0) | INPUT(1),
                       .precision = CLASS_ALLOW,
                       .bias_inputs = INPUT(2),
                       .shape = gemm_shape,
                       .run = gemm_run,
                       .types = PRODUCT_TYPES,
                       .gradient = product_gradient};
