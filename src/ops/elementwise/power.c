// Powers and roots.
#include <tgmath.h>

#include "ops/elementwise/derivative.h"

FLOAT_UNARY(sqrt, sqrt(x))
FORMULA(sqrt, sqrt_f32, sqrt_f64)

// Exporters spell norms, distances and deviations with a root, and PyTorch gives those no gradient
// at 0.
GRADIENT_IN_Y(Sqrt, y == 0 ? 0 : dy / (2 * y))

const OpDef op_Sqrt = {"Sqrt", UNARY_OP(CLASS_FOLLOW), .is_never_negative = true, BY_FORMULA(sqrt),
                       .gradient = gradient_of_Sqrt};

FLOAT_UNARY(reciprocal, 1 / x)
FORMULA(reciprocal, reciprocal_f32, reciprocal_f64)

GRADIENT_IN_Y(Reciprocal, UNLESS_NO_GRADIENT(-dy *y *y))

const OpDef op_Reciprocal = {"Reciprocal", UNARY_OP(CLASS_FOLLOW), .divisor_inputs = INPUT(0),
                             BY_FORMULA(reciprocal), .gradient = gradient_of_Reciprocal};

static uint64_t wrapping_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            power *= base;
    return power;
}

// A negative exponent truncates, as Div does.
static uint64_t signed_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base == 0)
        fail("integer zero is raised to a negative power");
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    return wrapping_power((uint64_t)base, (uint64_t)exponent);
}

// Up to this exponent, fp64 holds the powers of all fp32 numbers.
enum { SMALL_EXPONENT = 7 };

static inline __attribute__((always_inline)) double small_power(double x, int exponent) {
    double square = x * x;
    return (exponent & 1 ? x : 1) * (exponent & 2 ? square : 1) *
           (exponent & 4 ? square * square : 1);
}

// Unlike sqrt(), pow() takes -0 and minus infinity as positive.
#define HALF_POWER (x == -INFINITY ? INFINITY : fabs(sqrt(x)))

UNARY(square_f32, float, (x * x))
UNARY(cube_f32, float, (x * x * x))
UNARY(root_f32, float, HALF_POWER)
UNARY(inverse_root_f32, float, 1 / HALF_POWER)
UNARY(small_power_f32, float, small_power(x, (int)alpha))
UNARY(inverse_power_f32, float, 1 / small_power(x, (int)-alpha))
FLOAT_BINARY(pow, pow(a, b))
BINARY(pow_i64, int64_t, signed_power(a, b))
BINARY(pow_u64, uint64_t, wrapping_power(a, b))

// Null if the exponent has no function of its own.
static RowFunction *fixed_power(double exponent) {
    if (exponent == 2)
        return square_f32;
    if (exponent == 3)
        return cube_f32;
    if (fabs(exponent) == 0.5)
        return exponent > 0 ? root_f32 : inverse_root_f32;
    if (fabs(exponent) <= SMALL_EXPONENT && exponent == trunc(exponent))
        return exponent >= 0 ? small_power_f32 : inverse_power_f32;
    return NULL;
}

static Formula formula_of_pow(const OpCall *call) {
    const Tensor *base = call->in[0], *exponent = call->in[1];
    if (dtype_in(base->dtype, ONLY(DTYPE_F32) | HALVES) && tensor_count(exponent) == 1) {
        Formula fixed = {.alpha = tensor_real(exponent, 0)};
        fixed.f32 = fixed_power(fixed.alpha);
        if (fixed.f32)
            return fixed;
    }
    // The base's type is used only where it also holds the exponent; else fp64 is.
    Formula general = {.f64 = pow_f64, .cost = COST_CALL};
    if (dtype_in(exponent->dtype, ONLY(DTYPE_F32) | HALVES))
        general.f32 = pow_f32;
    else if (dtype_in(exponent->dtype, INTEGERS))
        general.i64 = exponent->dtype == DTYPE_U64 ? pow_u64 : pow_i64;
    return general;
}

// `a` is the exponent, and `b` the next lower power. A root has no gradient at 0, like Sqrt.
PARTIAL(BaseGrad, UNLESS_NO_GRADIENT(a == 0 || (a > 0 && a < 1 && isinf(b)) ? 0 : dy * a * b))
PARTIAL(ExponentGrad, a == 0 ? 0 : dy * log(a) * b, .cost = COST_CALL)

static void pow_gradient(Backward *b) {
    Value *base = b->x[0], *exponent = emit_cast(b, b->x[1], DTYPE_F32);
    Value *lower_power = EMIT(b, "Pow", base, EMIT(b, "Sub", exponent, emit_scalar(b, 1)));
    give_broadcast(b, 0, EMIT_OP(b, &op_BaseGrad, b->dy, exponent, lower_power));
    give_broadcast(b, 1, EMIT_OP(b, &op_ExponentGrad, b->dy, base, b->y));
}

const OpDef op_Pow = {"Pow", BROADCAST_OP(CLASS_DENY), BY_FORMULA(pow), .gradient = pow_gradient};
