// Arithmetic on two tensors or more. Integers compute as uint64 where the sign makes no difference,
// because unsigned arithmetic wraps.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"

FLOAT_BINARY(add, a + b)
BINARY(add_integers, uint64_t, a + b)
FORMULA(add, add_f32, add_f64, add_integers, add_integers)

static void sum_gradient(Backward *b) {
    for (size_t i = 0; i < b->node->input_count; i++)
        give_broadcast(b, i, b->dy);
}

const OpDef op_Add = {"Add", BROADCAST_OP(CLASS_FOLLOW), .bias_inputs = INPUT(0) | INPUT(1),
                      BY_FORMULA(add), .gradient = sum_gradient};

FLOAT_BINARY(sub, a - b)
BINARY(sub_integers, uint64_t, a - b)
FORMULA(sub, sub_f32, sub_f64, sub_integers, sub_integers)

static void sub_gradient(Backward *b) {
    give_broadcast(b, 0, b->dy);
    give(b, 1, EMIT(b, "Neg", emit_sum_to(b, b->dy, b->x[1])));
}

const OpDef op_Sub = {"Sub", BROADCAST_OP(CLASS_FOLLOW), BY_FORMULA(sub), .gradient = sub_gradient};

FLOAT_BINARY(mul, (a * b))
BINARY(mul_integers, uint64_t, (a * b))
FORMULA(mul, mul_f32, mul_f64, mul_integers, mul_integers)

static void mul_gradient(Backward *b) {
    give_broadcast(b, 0, EMIT(b, "Mul", b->dy, b->x[1]));
    give_broadcast(b, 1, EMIT(b, "Mul", b->dy, b->x[0]));
}

const OpDef op_Mul = {"Mul", BROADCAST_OP(CLASS_FOLLOW), BY_FORMULA(mul), .gradient = mul_gradient};

static uint64_t nonzero(uint64_t divisor) {
    if (divisor == 0)
        fail("an integer is divided by zero");
    return divisor;
}

// The lowest integer over -1 would trap, in quotient and remainder alike.
static int64_t quotient(int64_t a, int64_t b) {
    return b == -1 ? (int64_t) - (uint64_t)a : a / (int64_t)nonzero((uint64_t)b);
}

static int64_t truncated_remainder(int64_t a, int64_t b) {
    return b == -1 ? 0 : a % (int64_t)nonzero((uint64_t)b);
}

static int64_t floored_remainder(int64_t a, int64_t b) {
    int64_t rest = truncated_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FLOAT_BINARY(div, a / b)
BINARY(div_i64, int64_t, quotient(a, b))
BINARY(div_u64, uint64_t, a / nonzero(b))
FORMULA(div, div_f32, div_f64, div_i64, div_u64)

FORMULA_OP(DividendGrad, OPERAND(dy, 0); OPERAND(b, 1), UNLESS_NO_GRADIENT(dy / b))
PARTIAL(DivisorGrad, UNLESS_NO_GRADIENT(-dy *(a / b) / b))

static void div_gradient(Backward *b) {
    give_broadcast(b, 0, EMIT_OP(b, &op_DividendGrad, b->dy, b->x[1]));
    give_broadcast(b, 1, EMIT_OP(b, &op_DivisorGrad, b->dy, b->x[0], b->x[1]));
}

const OpDef op_Div = {"Div", BROADCAST_OP(CLASS_FOLLOW), .divisor_inputs = INPUT(1),
                      BY_FORMULA(div), .gradient = div_gradient};

// It has the divisor's sign, even when it is zero.
static double floored_fmod(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

FLOAT_BINARY(fmod, fmod(a, b))
FLOAT_BINARY(mod, floored_fmod(a, b))
BINARY(fmod_i64, int64_t, truncated_remainder(a, b))
BINARY(mod_i64, int64_t, floored_remainder(a, b))
BINARY(mod_u64, uint64_t, a % nonzero(b))

static void run_mod(const OpCall *call) {
    if (attr_int(call->node, "fmod", 0))
        apply(call, (Formula){fmod_f32, fmod_f64, fmod_i64, mod_u64, .cost = COST_CALL});
    else
        apply(call, (Formula){mod_f32, mod_f64, mod_i64, mod_u64, .cost = COST_CALL});
}

PARTIAL(FmodDivisorGrad, -dy *trunc(a / b))
PARTIAL(ModDivisorGrad, -dy *floor(a / b))

static void mod_gradient(Backward *b) {
    const OpDef *partial = attr_int(b->node, "fmod", 0) ? &op_FmodDivisorGrad : &op_ModDivisorGrad;
    give_broadcast(b, 0, b->dy);
    give_broadcast(b, 1, EMIT_OP(b, partial, b->dy, b->x[0], b->x[1]));
}

const OpDef op_Mod = {"Mod", BROADCAST_OP(CLASS_FOLLOW), .divisor_inputs = INPUT(1), .run = run_mod,
                      .gradient = mod_gradient};

static void copy_input(const OpCall *call) {
    const Tensor *in = call->in[0], *out = call->out[0];
    convert_elements(out->dtype, out->data, in->dtype, in->data, tensor_count(out));
}

// Combines any number of inputs, from the left.
static void apply_in_turn(const OpCall *call, Formula formula) {
    const Tensor *out = call->out[0];
    if (call->input_count == 1)
        copy_input(call);
    for (size_t k = 1; k < call->input_count; k++)
        apply_to(out, (const Tensor *[]){k == 1 ? call->in[0] : out, call->in[k]}, 2, formula);
}

static void run_in_turn(const OpCall *call) {
    apply_in_turn(call, call->node->def->formula(call));
}

// Partial sums lie in the result, so that must not be half.
#define SUMMING_OP .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW, .shape = shape_by_broadcast

const OpDef op_Sum = {"Sum", SUMMING_OP, .formula = formula_of_add, .run = run_in_turn,
                      .gradient = sum_gradient};

FLOAT_UNARY(share, x / alpha)

static void run_mean(const OpCall *call) {
    const Tensor *sum = call->out[0];
    apply_in_turn(call, formula_of_add(call));
    apply_to(sum, &sum, 1, (Formula){share_f32, share_f64, .alpha = (double)call->input_count});
}

static void mean_gradient(Backward *b) {
    b->dy = emit_times(b, b->dy, 1 / (float)b->node->input_count);
    sum_gradient(b);
}

const OpDef op_Mean = {"Mean", SUMMING_OP, .run = run_mean, .gradient = mean_gradient};

FLOAT_BINARY(max, a > b || isnan(a) ? a : b)
BINARY(max_i64, int64_t, MAX(a, b))
BINARY(max_u64, uint64_t, MAX(a, b))
FORMULA(max, max_f32, max_f64, max_i64, max_u64)

// Inputs that tie share the gradient.
static void extreme_gradient(Backward *b) {
    Value *one = emit_scalar(b, 1), *ties = emit_scalar(b, 0);
    for (size_t i = 0; i < b->node->input_count; i++)
        ties = EMIT(b, "Add", ties, emit_where_equal(b, one, b->x[i], b->y));
    Value *share = EMIT(b, "Div", b->dy, ties);
    for (size_t i = 0; i < b->node->input_count; i++)
        give_broadcast(b, i, emit_where_equal(b, share, b->x[i], b->y));
}

const OpDef op_Max = {"Max", BROADCAST_OP(CLASS_FOLLOW), .formula = formula_of_max,
                      .run = run_in_turn, .gradient = extreme_gradient};

FLOAT_BINARY(min, a < b || isnan(a) ? a : b)
BINARY(min_i64, int64_t, MIN(a, b))
BINARY(min_u64, uint64_t, MIN(a, b))
FORMULA(min, min_f32, min_f64, min_i64, min_u64)

const OpDef op_Min = {"Min", BROADCAST_OP(CLASS_FOLLOW), .formula = formula_of_min,
                      .run = run_in_turn, .gradient = extreme_gradient};

static void shape_clip(const OpCall *call) {
    for (int k = 1; k <= 2; k++)
        if (call->in[k] && tensor_count(call->in[k]) != 1)
            fail("'%s' must be a scalar, but has shape %s", k == 1 ? "min" : "max",
                 shape_text(&call->in[k]->shape).chars);
    shape_like_input(call);
}

#define CLIPPED (a < b ? MIN(b, c) : (a > c ? c : a))
TERNARY(clip_f32, float, CLIPPED)
TERNARY(clip_f64, double, CLIPPED)
TERNARY(clip_i64, int64_t, CLIPPED)
TERNARY(clip_u64, uint64_t, CLIPPED)

static Formula formula_of_clip(const OpCall *call) {
    if (call->in[1] && call->in[2])
        return (Formula){clip_f32, clip_f64, clip_i64, clip_u64};
    return call->in[1] ? formula_of_max(call) : formula_of_min(call);
}

static void run_clip(const OpCall *call) {
    Tensor bounds[2];
    const Tensor *in[3] = {call->in[0]};
    size_t count = 1;
    for (int k = 0; k < 2; k++) {
        if (call->in[k + 1]) {
            bounds[k] = (Tensor){.dtype = call->in[k + 1]->dtype, .data = call->in[k + 1]->data};
            in[count++] = &bounds[k];
        }
    }
    if (count > 1)
        apply_to(call->out[0], in, count, formula_of_clip(call));
    else
        copy_input(call);
}

PARTIAL(WhereLess, a < b ? dy : 0)

static void clip_gradient(Backward *b) {
    Value *in[] = {b->x[0], b->x[1], b->x[2]};
    for (size_t i = 0; i < COUNT_OF(in); i++) // the codes of a quantised tensor have gradients too
        if (in[i] && !dtype_in(in[i]->type.dtype, FLOATS))
            in[i] = emit_cast(b, in[i], DTYPE_F32);
    Value *x = in[0], *clipped = EMIT(b, "Clip", x, in[1], in[2]); // cheaper than keeping y
    give(b, 0, emit_where_equal(b, b->dy, x, clipped));
    give_broadcast(b, 1, EMIT_OP(b, &op_WhereLess, b->dy, x, clipped));
    give_broadcast(b, 2, EMIT_OP(b, &op_WhereLess, b->dy, clipped, x));
}

const OpDef op_Clip = {"Clip",
                       .traits = OP_ELEMENTWISE | OP_ANY_FLOATS,
                       .precision = CLASS_FOLLOW,
                       .shape = shape_clip,
                       .formula = formula_of_clip,
                       .run = run_clip,
                       .gradient = clip_gradient};
