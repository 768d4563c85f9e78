// Sign and rounding.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"

FLOAT_UNARY(neg, -x)
UNARY(neg_integers, uint64_t, -x)

static void run_neg(const OpCall *call) {
    apply(call, (Formula){neg_f32, neg_f64, neg_integers});
}

static void neg_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Neg", b->dy));
}

const OpDef op_Neg = {"Neg", UNARY_OP(CLASS_FOLLOW), .run = run_neg, .gradient = neg_gradient};

FLOAT_UNARY(abs, fabs(x))
UNARY(abs_i64, int64_t, x < 0 ? -(uint64_t)x : (uint64_t)x)
UNARY(abs_u64, uint64_t, x)

static void run_abs(const OpCall *call) {
    apply(call, (Formula){abs_f32, abs_f64, abs_i64, abs_u64});
}

GRADIENT_IN_X(Abs, x == 0 ? 0 : (x < 0 ? -dy : dy))

const OpDef op_Abs = {"Abs", UNARY_OP(CLASS_FOLLOW), .is_never_negative = true, .run = run_abs,
                      .gradient = gradient_of_Abs};

FLOAT_UNARY(sign, isnan(x) ? x : (Number)((x > 0) - (x < 0)))

static void run_sign(const OpCall *call) {
    apply(call, (Formula){sign_f32, sign_f64});
}

const OpDef op_Sign = {"Sign", SATURATING_OP, .is_step = true, .run = run_sign,
                       .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(floor, floor(x))

static void run_floor(const OpCall *call) {
    apply(call, (Formula){floor_f32, floor_f64});
}

const OpDef op_Floor = {"Floor",          UNARY_OP(CLASS_FOLLOW),
                        .is_step = true,  .exact_inputs = INPUT(0),
                        .run = run_floor, .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(ceil, ceil(x))

static void run_ceil(const OpCall *call) {
    apply(call, (Formula){ceil_f32, ceil_f64});
}

const OpDef op_Ceil = {"Ceil",          UNARY_OP(CLASS_FOLLOW),
                       .is_step = true, .exact_inputs = INPUT(0),
                       .run = run_ceil, .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(round, rint(x))

static void run_round(const OpCall *call) {
    apply(call, (Formula){round_f32, round_f64});
}

const OpDef op_Round = {"Round",          UNARY_OP(CLASS_FOLLOW),
                        .is_step = true,  .exact_inputs = INPUT(0),
                        .run = run_round, .fixed_inputs = ALL_INPUTS};
