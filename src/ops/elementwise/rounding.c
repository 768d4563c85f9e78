// Sign and rounding.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"

FLOAT_UNARY(neg, -x)
UNARY(neg_integers, uint64_t, -x)
FORMULA(neg, neg_f32, neg_f64, neg_integers)

static void neg_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Neg", b->dy));
}

const OpDef op_Neg = {"Neg", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(neg), .gradient = neg_gradient};

FLOAT_UNARY(abs, fabs(x))
UNARY(abs_i64, int64_t, x < 0 ? -(uint64_t)x : (uint64_t)x)
UNARY(abs_u64, uint64_t, x)
FORMULA(abs, abs_f32, abs_f64, abs_i64, abs_u64)

GRADIENT_IN_X(Abs, x == 0 ? 0 : (x < 0 ? -dy : dy))

const OpDef op_Abs = {"Abs", UNARY_OP(CLASS_FOLLOW), .is_never_negative = true, BY_FORMULA(abs),
                      .gradient = gradient_of_Abs};

FLOAT_UNARY(sign, isnan(x) ? x : (Number)((x > 0) - (x < 0)))
FORMULA(sign, sign_f32, sign_f64)

const OpDef op_Sign = {"Sign", SATURATING_OP, .is_step = true, BY_FORMULA(sign),
                       .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(floor, floor(x))
FORMULA(floor, floor_f32, floor_f64)

const OpDef op_Floor = {"Floor",           UNARY_OP(CLASS_FOLLOW),
                        .is_step = true,   .exact_inputs = INPUT(0),
                        BY_FORMULA(floor), .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(ceil, ceil(x))
FORMULA(ceil, ceil_f32, ceil_f64)

const OpDef op_Ceil = {"Ceil",           UNARY_OP(CLASS_FOLLOW),
                       .is_step = true,  .exact_inputs = INPUT(0),
                       BY_FORMULA(ceil), .fixed_inputs = ALL_INPUTS};

FLOAT_UNARY(round, rint(x))
FORMULA(round, round_f32, round_f64)

const OpDef op_Round = {"Round",           UNARY_OP(CLASS_FOLLOW),
                        .is_step = true,   .exact_inputs = INPUT(0),
                        BY_FORMULA(round), .fixed_inputs = ALL_INPUTS};
