// Activation functions. The smooth ones keep NaN, and take their limits at the infinities.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"
#include "ops/elementwise/vector_math.h"
#include "ops/layers/expect.h"

static double sigmoid(double x) {
    double e = exp(-fabs(x));
    return (x >= 0 ? 1 : e) / (1 + e);
}

static double softplus(double x) {
    return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
}

#define SIGMOID(x) _Generic(x, float : vector_sigmoid, double : sigmoid)(x)
#define SOFTPLUS(x) _Generic(x, float : vector_softplus, double : softplus)(x)
#define EXPM1(x) _Generic(x, float : vector_expm1, double : expm1)(x)
#define TANH(x) _Generic(x, float : vector_tanh, double : tanh)(x)
#define UNIT_CLAMP(x) ((x) < 0 ? 0 : ((x) > 1 ? 1 : (x)))
// x times a gate, which when shut gives zero even for an infinite x.
#define GATED(gate) ((gate) == 0 ? 0 : x * (gate))

FLOAT_UNARY(relu, x < 0 ? 0 : x)
UNARY(relu_i64, int64_t, x < 0 ? 0 : x)
FORMULA(relu, relu_f32, relu_f64, relu_i64)

GRADIENT_IN_KEPT_Y(Relu, y <= 0 ? 0 : dy)

const OpDef op_Relu = {"Relu", UNARY_OP(CLASS_FOLLOW), .is_never_negative = true, BY_FORMULA(relu),
                       .gradient = gradient_of_Relu};

FLOAT_UNARY(leaky_relu, x < 0 ? alpha * x : x)
FORMULA(leaky_relu, leaky_relu_f32, leaky_relu_f64, .alpha = attr_float(call->node, "alpha", 0.01f))

GRADIENT_IN_X(LeakyRelu, x > 0 ? dy : alpha * dy, .alpha = attr_float(node, "alpha", 0.01f))

const OpDef op_LeakyRelu = {"LeakyRelu", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(leaky_relu),
                            .gradient = gradient_of_LeakyRelu};

static void shape_prelu(const OpCall *call) {
    int64_t strides[MAX_RANK];
    shape_strides_as(&call->in[1]->shape, &call->in[0]->shape, strides);
    shape_like_input(call);
}

FLOAT_BINARY(prelu, a < 0 ? a * b : a)
BINARY(prelu_i64, int64_t, a < 0 ? (uint64_t)a * (uint64_t)b : (uint64_t)a)
UNARY(prelu_u64, uint64_t, x)
FORMULA(prelu, prelu_f32, prelu_f64, prelu_i64, prelu_u64)

PARTIAL(PReluGrad, a > 0 ? dy : dy * b)
PARTIAL(PReluSlopeGrad, a > 0 ? 0 : dy * b)

static void prelu_gradient(Backward *b) {
    give(b, 0, EMIT_OP(b, &op_PReluGrad, b->dy, b->x[0], b->x[1]));
    give_broadcast(b, 1, EMIT_OP(b, &op_PReluSlopeGrad, b->dy, b->x[0], b->x[0]));
}

const OpDef op_PRelu = {"PRelu",
                        .traits = OP_ELEMENTWISE | OP_ANY_FLOATS,
                        .precision = CLASS_FOLLOW,
                        .shape = shape_prelu,
                        BY_FORMULA(prelu),
                        .gradient = prelu_gradient};

FLOAT_UNARY(thresholded_relu, x > alpha ? x : 0)
FORMULA(thresholded_relu, thresholded_relu_f32, thresholded_relu_f64,
        .alpha = attr_float(call->node, "alpha", 1))

GRADIENT_IN_X(ThresholdedRelu, x > alpha ? dy : 0, .alpha = attr_float(node, "alpha", 1))

const OpDef op_ThresholdedRelu = {"ThresholdedRelu", UNARY_OP(CLASS_FOLLOW),
                                  BY_FORMULA(thresholded_relu),
                                  .gradient = gradient_of_ThresholdedRelu};

FLOAT_UNARY(shrink, x < -alpha ? x + beta : (x > alpha ? x - beta : 0))
FORMULA(shrink, shrink_f32, shrink_f64, .alpha = attr_float(call->node, "lambd", 0.5f),
        .beta = attr_float(call->node, "bias", 0))

GRADIENT_IN_X(Shrink, fabs(x) > alpha ? dy : 0, .alpha = attr_float(node, "lambd", 0.5f))

const OpDef op_Shrink = {"Shrink", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(shrink),
                         .gradient = gradient_of_Shrink};

FLOAT_UNARY(elu, x < 0 ? alpha * EXPM1(x) : x)
FORMULA(elu, elu_f32, elu_f64, .cost = COST_POLYNOMIAL, .alpha = attr_float(call->node, "alpha", 1))

GRADIENT_IN_X(Elu, x > 0 ? dy : dy * alpha * vector_exp(x), .cost = COST_POLYNOMIAL,
              .alpha = attr_float(node, "alpha", 1))

const OpDef op_Elu = {"Elu", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(elu), .gradient = gradient_of_Elu};

FLOAT_UNARY(selu, (x < 0 ? alpha * EXPM1(x) : x) * beta)
FORMULA(selu, selu_f32, selu_f64, .cost = COST_POLYNOMIAL,
        .alpha = attr_float(call->node, "alpha", 1.67326319f),
        .beta = attr_float(call->node, "gamma", 1.05070102f))

GRADIENT_IN_X(Selu, (x > 0 ? 1 : alpha * vector_exp(x)) * beta * dy, .cost = COST_POLYNOMIAL,
              .alpha = attr_float(node, "alpha", 1.67326319f),
              .beta = attr_float(node, "gamma", 1.05070102f))

const OpDef op_Selu = {"Selu", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(selu),
                       .gradient = gradient_of_Selu};

FLOAT_UNARY(celu, x < 0 ? alpha * EXPM1(x / alpha) : x)

static Formula formula_of_celu(const OpCall *call) {
    float alpha = attr_float(call->node, "alpha", 1);
    if (alpha == 0)
        fail("attribute 'alpha' must not be 0");
    return (Formula){celu_f32, celu_f64, .cost = COST_POLYNOMIAL, .alpha = alpha};
}

GRADIENT_IN_X(Celu, x > 0 ? dy : dy * vector_exp(x / alpha), .cost = COST_POLYNOMIAL,
              .alpha = attr_float(node, "alpha", 1))

const OpDef op_Celu = {"Celu", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(celu),
                       .gradient = gradient_of_Celu};

FLOAT_UNARY(sigmoid, SIGMOID(x))
FORMULA(sigmoid, sigmoid_f32, sigmoid_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_Y(Sigmoid, (1 - y) * y * dy)

const OpDef op_Sigmoid = {"Sigmoid", SATURATING_OP, .is_never_negative = true, BY_FORMULA(sigmoid),
                          .gradient = gradient_of_Sigmoid};

FLOAT_UNARY(hard_sigmoid, UNIT_CLAMP(beta + alpha * x))
FORMULA(hard_sigmoid, hard_sigmoid_f32, hard_sigmoid_f64,
        .alpha = attr_float(call->node, "alpha", 0.2f),
        .beta = attr_float(call->node, "beta", 0.5f))

GRADIENT_IN_X(HardSigmoid, fabs(beta + alpha * x - 0.5f) < 0.5f ? alpha * dy : 0,
              .alpha = attr_float(node, "alpha", 0.2f), .beta = attr_float(node, "beta", 0.5f))

const OpDef op_HardSigmoid = {"HardSigmoid", SATURATING_OP, .is_never_negative = true,
                              BY_FORMULA(hard_sigmoid), .gradient = gradient_of_HardSigmoid};

#define SWISH GATED(SIGMOID((alpha * x)))
FLOAT_UNARY(swish, SWISH)
UNARY(fused_swish, float, brief_gate(x, (alpha * (float)-M_LOG2E) * x))
FORMULA(swish, swish_f32, swish_f64, .fused = fused_swish, .cost = COST_POLYNOMIAL,
        .alpha = attr_float(call->node, "alpha", 1))

// The derivative of x * sigmoid(u), given that of u.
LANEWISE float gated_slope(float x, float u, float du) {
    float gate = brief_gate(1, u * (float)-M_LOG2E), spread = gate * (1 - gate);
    return spread == 0 ? gate : gate + x * spread * du;
}

GRADIENT_IN_X(Swish, gated_slope(x, alpha *x, alpha) * dy, .cost = COST_POLYNOMIAL,
              .alpha = attr_float(node, "alpha", 1))

const OpDef op_Swish = {"Swish", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(swish),
                        .gradient = gradient_of_Swish};

FLOAT_UNARY(hard_swish, GATED(UNIT_CLAMP((x + 3) * (Number)(1.0 / 6))))
FORMULA(hard_swish, hard_swish_f32, hard_swish_f64)

GRADIENT_IN_X(HardSwish, x <= -3 ? 0 : (x >= 3 ? dy : dy * (x / 3 + 0.5f)))

const OpDef op_HardSwish = {"HardSwish", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(hard_swish),
                            .gradient = gradient_of_HardSwish};

FLOAT_UNARY(softplus, SOFTPLUS(x))
FORMULA(softplus, softplus_f32, softplus_f64, .cost = COST_POLYNOMIAL)

GRADIENT_IN_X(Softplus, vector_sigmoid(x) * dy, .cost = COST_POLYNOMIAL)

const OpDef op_Softplus = {"Softplus", UNARY_OP(CLASS_FOLLOW), .is_never_negative = true,
                           BY_FORMULA(softplus), .gradient = gradient_of_Softplus};

FLOAT_UNARY(softsign, fabs(x) == INFINITY ? copysign((Number)1, x) : x / (1 + fabs(x)))
FORMULA(softsign, softsign_f32, softsign_f64)

GRADIENT_IN_X(Softsign, dy / ((1 + fabs(x)) * (1 + fabs(x))))

const OpDef op_Softsign = {"Softsign", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(softsign),
                           .gradient = gradient_of_Softsign};

FLOAT_UNARY(mish, GATED(TANH(SOFTPLUS(x))))
FORMULA(mish, mish_f32, mish_f64, .cost = COST_POLYNOMIAL)

LANEWISE float mish_slope(float x) {
    float gate = vector_tanh(vector_softplus(x));
    return gate + x * (1 - gate * gate) * vector_sigmoid(x);
}

GRADIENT_IN_X(Mish, mish_slope(x) * dy, .cost = COST_POLYNOMIAL)

const OpDef op_Mish = {"Mish", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(mish),
                       .gradient = gradient_of_Mish};

static double gelu(double x) {
    return GATED(erfc(-x / M_SQRT2) / 2);
}

#define GELU _Generic(x, float : vector_gelu, double : gelu)(x)
// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel.
#define TANH_GELU GATED(SIGMOID((alpha + beta * x * x) * x))
FLOAT_UNARY(gelu, GELU)
FLOAT_UNARY(tanh_gelu, TANH_GELU)
UNARY(fused_gelu, float, brief_gelu(x))
UNARY(fused_tanh_gelu, float, brief_gate(x, (alpha + beta * x * x) * (x * (float)-M_LOG2E)))

static bool is_exact_gelu(const Node *node) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    return attr_choice(node, "approximate", approximations) == 0;
}

static Formula choose_gelu(const OpCall *call, Formula exact, Formula approximate) {
    Formula formula = is_exact_gelu(call->node) ? exact : approximate;
    formula.cost = COST_POLYNOMIAL;
    formula.alpha = 2 * sqrt(2 / M_PI);
    formula.beta = 0.044715 * formula.alpha;
    return formula;
}

static Formula formula_of_gelu(const OpCall *call) {
    return choose_gelu(call, (Formula){gelu_f32, gelu_f64, .fused = fused_gelu},
                       (Formula){tanh_gelu_f32, tanh_gelu_f64, .fused = fused_tanh_gelu});
}

// The normal distribution function, plus x times its density. The first is from formula 7.1.26 of
// Abramowitz and Stegun, which is within 1e-7 and shares the exponential.
LANEWISE float gelu_slope(float x) {
    float bell = zero_if(fabsf(x) > 9, brief_exp2((float)(-0.5 * M_LOG2E) * x * x));
    float t = 1 / (1 + 0.231641888f * fabsf(x));
    float tail =
        0.5f * bell * t *
        POLYNOMIAL(t, 1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f);
    return (x < 0 ? tail : 1 - tail) + 0.398942280f * x * bell;
}

GRADIENT_IN_X(Gelu, gelu_slope(x) * dy, .cost = COST_POLYNOMIAL)
GRADIENT_IN_X(TanhGelu, gated_slope(x, (alpha + beta * x * x) * x, alpha + 3 * beta * x * x) * dy,
              .cost = COST_POLYNOMIAL, .alpha = 2 * sqrt(2 / M_PI),
              .beta = 0.044715 * 2 * sqrt(2 / M_PI))

static void gelu_gradient(Backward *b) {
    (is_exact_gelu(b->node) ? gradient_of_Gelu : gradient_of_TanhGelu)(b);
}

const OpDef op_Gelu = {"Gelu", UNARY_OP(CLASS_FOLLOW), BY_FORMULA(gelu), .gradient = gelu_gradient};

// ---- Gated linear units: an activation of the first input, times the second.

#define GLU(name, activation)                                                                      \
    ROW_FUNCTION(name##_f32, float, float, OPERAND(x, 0); OPERAND(b, 1), b * (activation))         \
    ROW_FUNCTION(name##_f64, double, double, OPERAND(x, 0); OPERAND(b, 1), b * (activation))

static void shape_glu(const OpCall *call) {
    expect_shape("B", call->in[1], call->in[0]->shape);
    shape_like_input(call);
}

#define GLU_OP                                                                                     \
    .traits = OP_ELEMENTWISE | OP_ANY_FLOATS, .precision = CLASS_FOLLOW, .shape = shape_glu

static void glu_gradient(Backward *b, const OpDef *activation) {
    give(b, 1, EMIT(b, "Mul", b->dy, with_attributes(b, EMIT_OP(b, activation, b->x[0]))));
    b->dy = EMIT(b, "Mul", b->dy, b->x[1]);
    activation->gradient(b);
}

GLU(swiglu, SWISH)
FORMULA(swiglu, swiglu_f32, swiglu_f64, .cost = COST_POLYNOMIAL,
        .alpha = attr_float(call->node, "alpha", 1))

static void swiglu_gradient(Backward *b) {
    glu_gradient(b, &op_Swish);
}

const OpDef op_SwiGLU = {"SwiGLU", GLU_OP, BY_FORMULA(swiglu), .gradient = swiglu_gradient};

GLU(geglu, GELU)
GLU(tanh_geglu, TANH_GELU)

static Formula formula_of_geglu(const OpCall *call) {
    return choose_gelu(call, (Formula){geglu_f32, geglu_f64},
                       (Formula){tanh_geglu_f32, tanh_geglu_f64});
}

static void geglu_gradient(Backward *b) {
    glu_gradient(b, &op_Gelu);
}

const OpDef op_GeGLU = {"GeGLU", GLU_OP, BY_FORMULA(geglu), .gradient = geglu_gradient};
