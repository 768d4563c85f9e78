// Exponentials, logarithms, and the circular and hyperbolic functions.
#include <tgmath.h>

#include "ops/elementwise/formula.h"
#include "ops/elementwise/vector_math.h"

UNARY(exp_f32, float, vector_exp(x))
UNARY(exp_f64, double, exp(x))

static void run_exp(const OpCall *call) {
    apply(call, (Formula){exp_f32, exp_f64, .cost = COST_POLYNOMIAL});
}

const OpDef op_Exp = {"Exp", UNARY_OP(CLASS_DENY), .run = run_exp};

UNARY(log_f32, float, vector_log(x))
UNARY(log_f64, double, log(x))

static void run_log(const OpCall *call) {
    apply(call, (Formula){log_f32, log_f64, .cost = COST_POLYNOMIAL});
}

const OpDef op_Log = {"Log", UNARY_OP(CLASS_DENY), .run = run_log};

UNARY(erf_f32, float, vector_erf(x))
UNARY(erf_f64, double, erf(x))

static void run_erf(const OpCall *call) {
    apply(call, (Formula){erf_f32, erf_f64, .cost = COST_POLYNOMIAL});
}

const OpDef op_Erf = {"Erf", UNARY_OP(CLASS_FOLLOW), .run = run_erf};

UNARY(tanh_f32, float, vector_tanh(x))
UNARY(tanh_f64, double, tanh(x))

static void run_tanh(const OpCall *call) {
    apply(call, (Formula){tanh_f32, tanh_f64, .cost = COST_POLYNOMIAL});
}

const OpDef op_Tanh = {"Tanh", SATURATING_OP, .run = run_tanh};

// The rest are rare in large tensors, and are the C library's.
#define FROM_LIBRARY(function)                                                                     \
    FLOAT_UNARY(function, function(x))                                                             \
    static void run_##function(const OpCall *call) {                                               \
        apply(call, (Formula){function##_f32, function##_f64, .cost = COST_CALL});                 \
    }

FROM_LIBRARY(sin)
const OpDef op_Sin = {"Sin", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), .run = run_sin};

FROM_LIBRARY(cos)
const OpDef op_Cos = {"Cos", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), .run = run_cos};

FROM_LIBRARY(tan)
const OpDef op_Tan = {"Tan", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), .run = run_tan};

FROM_LIBRARY(sinh)
const OpDef op_Sinh = {"Sinh", UNARY_OP(CLASS_DENY), .run = run_sinh};

FROM_LIBRARY(cosh)
const OpDef op_Cosh = {"Cosh", UNARY_OP(CLASS_DENY), .run = run_cosh};

FROM_LIBRARY(asin)
const OpDef op_Asin = {"Asin", UNARY_OP(CLASS_FOLLOW), .run = run_asin};

FROM_LIBRARY(acos)
const OpDef op_Acos = {"Acos", UNARY_OP(CLASS_FOLLOW), .run = run_acos};

FROM_LIBRARY(atan)
const OpDef op_Atan = {"Atan", UNARY_OP(CLASS_FOLLOW), .run = run_atan};

FROM_LIBRARY(asinh)
const OpDef op_Asinh = {"Asinh", UNARY_OP(CLASS_FOLLOW), .run = run_asinh};

FROM_LIBRARY(acosh)
const OpDef op_Acosh = {"Acosh", UNARY_OP(CLASS_FOLLOW), .run = run_acosh};

FROM_LIBRARY(atanh)
const OpDef op_Atanh = {"Atanh", UNARY_OP(CLASS_FOLLOW), .run = run_atanh};
