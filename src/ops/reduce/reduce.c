// The Reduce operators: a fold, then a formula on its totals.
#include <math.h>

#include "ops/backward/rules.h"
#include "ops/elementwise/formula.h"
#include "ops/elementwise/vector_math.h"
#include "ops/reduce/fold.h"

AxisSet reduced_axes(const OpCall *call, int rank) {
    const Tensor *axes = call->in[1];
    if (axes && axes->shape.rank > 1)
        fail("'axes' must be a vector, but has shape %s", shape_text(&axes->shape).chars);
    if (!axes || tensor_count(axes) == 0)
        return attr_int(call->node, "noop_with_empty_axes", 0) ? 0 : AXIS(rank) - 1;
    // As in PyTorch, axis 0 or -1 of a scalar is the scalar.
    AxisSet set = 0;
    for (int64_t i = 0; i < tensor_count(axes); i++)
        set |= AXIS(axis_of(tensor_int(axes, i), MAX(rank, 1)));
    return rank > 0 ? set : 0;
}

static void shape_reduce(const OpCall *call) {
    bool keep = attr_int(call->node, "keepdims", 1);
    call->out[0]->shape =
        shape_folded(&call->in[0]->shape, reduced_axes(call, call->in[0]->shape.rank), keep);
}

#define REDUCE_OP                                                                                  \
    .traits = OP_REDUCES, .precision = CLASS_DENY, .shape = shape_reduce, .shape_inputs = INPUT(1)

static Tensor totals_of(const OpCall *call, const Tensor *tensor, Fold fold) {
    return fold_axes(call->scratch, tensor, reduced_axes(call, tensor->shape.rank), fold);
}

static void reduce(const OpCall *call, Fold fold) {
    Tensor totals = totals_of(call, call->in[0], fold);
    const Tensor *out = call->out[0];
    convert_elements(out->dtype, out->data, totals.dtype, totals.data, tensor_count(out));
}

// `second` is the formula's other operand, or null.
static void finish(const OpCall *call, Tensor totals, const Tensor *second, Formula formula) {
    Tensor out = *call->out[0];
    out.shape = totals.shape;
    apply_to(&out, (const Tensor *[]){&totals, second}, second ? 2 : 1, formula);
}

static void run_sum(const OpCall *call) {
    reduce(call, FOLD_SUM);
}

const OpDef op_ReduceSum = {"ReduceSum", REDUCE_OP, .is_sum = true, .run = run_sum,
                            .gradient = reduce_sum_gradient};

static void run_l1(const OpCall *call) {
    reduce(call, FOLD_MAGNITUDES);
}

const OpDef op_ReduceL1 = {"ReduceL1",     REDUCE_OP,     .is_never_negative = true,
                           .is_sum = true, .run = run_l1, .gradient = reduce_l1_gradient};

static void run_sum_square(const OpCall *call) {
    reduce(call, FOLD_SQUARES);
}

const OpDef op_ReduceSumSquare = {
    "ReduceSumSquare",         REDUCE_OP,
    .is_never_negative = true, .is_sum = true,
    .run = run_sum_square,     .gradient = reduce_sum_square_gradient};

static void run_prod(const OpCall *call) {
    reduce(call, FOLD_PRODUCT);
}

const OpDef op_ReduceProd = {"ReduceProd", REDUCE_OP, .run = run_prod,
                             .gradient = reduce_prod_gradient};

static void run_max(const OpCall *call) {
    reduce(call, FOLD_MAXIMUM);
}

const OpDef op_ReduceMax = {"ReduceMax", REDUCE_OP, .run = run_max,
                            .gradient = reduce_extreme_gradient};

static void run_min(const OpCall *call) {
    reduce(call, FOLD_MINIMUM);
}

const OpDef op_ReduceMin = {"ReduceMin", REDUCE_OP, .run = run_min,
                            .gradient = reduce_extreme_gradient};

BINARY(mean_f64, double, a / b)
BINARY(mean_i64, int64_t, a / b)
BINARY(mean_u64, uint64_t, a / b)

static void run_mean(const OpCall *call) {
    // ONNX leaves the mean of nothing open. PyTorch's export of an embedding bag needs it to be 0.
    int64_t count = MAX(tensor_count(call->in[0]) / tensor_count(call->out[0]), 1);
    finish(call, totals_of(call, call->in[0], FOLD_SUM),
           &(Tensor){.dtype = DTYPE_I64, .data = &count},
           (Formula){NULL, mean_f64, mean_i64, mean_u64});
}

const OpDef op_ReduceMean = {"ReduceMean", REDUCE_OP, .run = run_mean,
                             .gradient = reduce_mean_gradient};

UNARY(root, double, sqrt(x))

static void run_l2(const OpCall *call) {
    Tensor x = *call->in[0];
    if (!dtype_in(x.dtype, FLOATS)) // the squares must not wrap
        x = tensor_as(call->scratch, &x, DTYPE_F64);
    finish(call, totals_of(call, &x, FOLD_SQUARES), NULL, (Formula){.f64 = root});
}

const OpDef op_ReduceL2 = {"ReduceL2", REDUCE_OP, .run = run_l2, .gradient = reduce_l2_gradient};

UNARY(logarithm, double, log(x))

static void run_log_sum(const OpCall *call) {
    finish(call, totals_of(call, call->in[0], FOLD_SUM), NULL,
           (Formula){.f64 = logarithm, .cost = COST_CALL});
}

const OpDef op_ReduceLogSum = {"ReduceLogSum", REDUCE_OP, .run = run_log_sum,
                               .gradient = reduce_log_sum_gradient};

// b is the largest element. Taking it out keeps the sum in range; if infinite, it is the result.
BINARY(shifted_exp_f32, float, vector_exp(a - b))
BINARY(shifted_exp_f64, double, exp(a - b))
BINARY(shifted_log, double, isinf(b) ? b : log(a) + b)

static void run_log_sum_exp(const OpCall *call) {
    Tensor x = *call->in[0], largest = totals_of(call, &x, FOLD_MAXIMUM);
    Tensor shift = tensor_as(call->scratch, &largest, x.dtype);
    Tensor terms = scratch_tensor(call->scratch, x.dtype, x.shape);
    apply_to(&terms, (const Tensor *[]){&x, &shift}, 2,
             (Formula){shifted_exp_f32, shifted_exp_f64, .cost = COST_POLYNOMIAL});
    finish(call, totals_of(call, &terms, FOLD_SUM), &largest,
           (Formula){.f64 = shifted_log, .cost = COST_CALL});
}

const OpDef op_ReduceLogSumExp = {"ReduceLogSumExp", REDUCE_OP, .run = run_log_sum_exp,
                                  .gradient = reduce_log_sum_exp_gradient};
