// Exponentials, logarithms, and the circular and hyperbolic functions.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"
#include "ops/elementwise/vector_math.h"

UNARY(exp_f32, float, vector_exp(x))
UNARY(exp_f64, double, exp(x))
FORMULA(exp, exp_f32, exp_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_Y(Exp, (dy * y))

const OpDef op_Exp = {"Exp", UNARY_OP(CLASS_DENY), .is_never_negative = true, BY_FORMULA(exp),
                      .gradient = gradient_of_Exp};

UNARY(expm1_f32, float, vector_expm1(x))
UNARY(expm1_f64, double, expm1(x))
FORMULA(expm1, expm1_f32, expm1_f64, .cost = COST_POLYNOMIAL)

// Not in y, since y + 1 cancels for negative x.
GRADIENT_IN_X(Expm1, vector_exp(x) * dy, .cost = COST_POLYNOMIAL)

const OpDef op_Expm1 = {"Expm1", UNARY_OP(CLASS_DENY), BY_FORMULA(expm1),
                        .gradient = gradient_of_Expm1};

UNARY(log_f32, float, vector_log(x))
UNARY(log_f64, double, log(x))
FORMULA(log, log_f32, log_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_X(Log, UNLESS_NO_GRADIENT(dy / x))

const OpDef op_Log = {"Log", UNARY_OP(CLASS_DENY), BY_FORMULA(log), .gradient = gradient_of_Log};

UNARY(log1p_f32, float, copysignf(vector_log1p(x), x)) // -0 keeps its sign
UNARY(log1p_f64, double, log1p(x))
FORMULA(log1p, log1p_f32, log1p_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_X(Log1p, UNLESS_NO_GRADIENT(dy / (1 + x)))

const OpDef op_Log1p = {"Log1p", UNARY_OP(CLASS_DENY), BY_FORMULA(log1p),
                        .gradient = gradient_of_Log1p};

UNARY(erf_f32, float, vector_erf(x))
UNARY(erf_f64, double, erf(x))
FORMULA(erf, erf_f32, erf_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_X(Erf, (float)M_2_SQRTPI *vector_exp(-x *x) * dy, .cost = COST_POLYNOMIAL)

const OpDef op_Erf = {"Erf", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(erf), .gradient = gradient_of_Erf};

UNARY(tanh_f32, float, vector_tanh(x))
UNARY(tanh_f64, double, tanh(x))
FORMULA(tanh, tanh_f32, tanh_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_Y(Tanh, (1 - y * y) * dy)

const OpDef op_Tanh = {"Tanh", SATURATING_OP, BY_FORMULA(tanh), .gradient = gradient_of_Tanh};

// A far angle passes through the first loop, and is then the only kind of result above 1.
#define CIRCULAR(function, turns)                                                                  \
    UNARY(near_##function, float, fabs(x) < FAR_ANGLE ? vector_sine(x, turns) : x)                 \
    VECTORIZED static void function##_f32(const Row *row) {                                        \
        near_##function(row);                                                                      \
        float *y = row->out;                                                                       \
        int far = 0;                                                                               \
        for (int64_t i = 0; i < row->count; i++)                                                   \
            far += fabs(y[i]) >= FAR_ANGLE;                                                        \
        for (int64_t i = 0; far && i < row->count; i++)                                            \
            y[i] = fabs(y[i]) >= FAR_ANGLE ? function(y[i]) : y[i];                                \
    }                                                                                              \
    UNARY(function##_f64, double, function(x))                                                     \
    FORMULA(function, function##_f32, function##_f64, .cost = COST_POLYNOMIAL)

CIRCULAR(sin, 0)
GRADIENT_IN_X(Sin, cos(x) * dy, .cost = COST_CALL)

const OpDef op_Sin = {"Sin", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), BY_FORMULA(sin),
                      .gradient = gradient_of_Sin};

CIRCULAR(cos, 0.5)
GRADIENT_IN_X(Cos, -sin(x) * dy, .cost = COST_CALL)

const OpDef op_Cos = {"Cos", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), BY_FORMULA(cos),
                      .gradient = gradient_of_Cos};

// The rest are rare in large tensors, and are the C library's.
#define FROM_LIBRARY(function)                                                                     \
    FLOAT_UNARY(function, function(x))                                                             \
    FORMULA(function, function##_f32, function##_f64, .cost = COST_CALL)

FROM_LIBRARY(tan)
GRADIENT_IN_Y(Tan, (1 + y * y) * dy)

const OpDef op_Tan = {"Tan", UNARY_OP(CLASS_DENY), .exact_inputs = INPUT(0), BY_FORMULA(tan),
                      .gradient = gradient_of_Tan};

FROM_LIBRARY(sinh)
GRADIENT_IN_X(Sinh, cosh(x) * dy, .cost = COST_CALL)

const OpDef op_Sinh = {"Sinh", UNARY_OP(CLASS_DENY), BY_FORMULA(sinh),
                       .gradient = gradient_of_Sinh};

FROM_LIBRARY(cosh)
GRADIENT_IN_X(Cosh, sinh(x) * dy, .cost = COST_CALL)

const OpDef op_Cosh = {"Cosh", UNARY_OP(CLASS_DENY), BY_FORMULA(cosh),
                       .gradient = gradient_of_Cosh};

FROM_LIBRARY(asin)
GRADIENT_IN_X(Asin, UNLESS_NO_GRADIENT(dy / sqrt(1 - x * x)))

const OpDef op_Asin = {"Asin", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(asin),
                       .gradient = gradient_of_Asin};

FROM_LIBRARY(acos)
GRADIENT_IN_X(Acos, UNLESS_NO_GRADIENT(-dy / sqrt(1 - x * x)))

const OpDef op_Acos = {"Acos", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(acos),
                       .gradient = gradient_of_Acos};

FROM_LIBRARY(atan)
GRADIENT_IN_X(Atan, dy / (1 + x * x))

const OpDef op_Atan = {"Atan", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(atan),
                       .gradient = gradient_of_Atan};

FROM_LIBRARY(asinh)
GRADIENT_IN_X(Asinh, dy / sqrt(x * x + 1))

const OpDef op_Asinh = {"Asinh", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(asinh),
                        .gradient = gradient_of_Asinh};

FROM_LIBRARY(acosh)
GRADIENT_IN_X(Acosh, UNLESS_NO_GRADIENT(dy / sqrt(x * x - 1)))

const OpDef op_Acosh = {"Acosh", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(acosh),
                        .gradient = gradient_of_Acosh};

FROM_LIBRARY(atanh)
GRADIENT_IN_X(Atanh, UNLESS_NO_GRADIENT(dy / (1 - x * x)))

const OpDef op_Atanh = {"Atanh", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(atanh),
                        .gradient = gradient_of_Atanh};
