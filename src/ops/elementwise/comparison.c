// Tests and comparisons, which give booleans.
#include <math.h>

#include "ops/elementwise/formula.h"

#define COMPARISON(name, formula)                                                                  \
    BINARY_TO(name##_f32, float, uint8_t, formula)                                                 \
    BINARY_TO(name##_f64, double, uint8_t, formula)                                                \
    BINARY_TO(name##_i64, int64_t, uint8_t, formula)                                               \
    BINARY_TO(name##_u64, uint64_t, uint8_t, formula)

COMPARISON(equal, a == b)
BINARY(equal_booleans, uint8_t, !a == !b)

static void run_equal(const OpCall *call) {
    apply(call, (Formula){equal_f32, equal_f64, equal_i64, equal_u64, equal_booleans});
}

const OpDef op_Equal = {"Equal", SATURATING_OP, .exact_inputs = ALL_INPUTS, .run = run_equal};

COMPARISON(less, a < b)
COMPARISON(at_most, a <= b)
static const Formula less = {less_f32, less_f64, less_i64, less_u64};
static const Formula at_most = {at_most_f32, at_most_f64, at_most_i64, at_most_u64};

static void apply_swapped(const OpCall *call, Formula formula) {
    apply_to(call->out[0], (const Tensor *[]){call->in[1], call->in[0]}, 2, formula);
}

static void run_less(const OpCall *call) {
    apply(call, less);
}

const OpDef op_Less = {"Less", SATURATING_OP, .run = run_less};

static void run_less_or_equal(const OpCall *call) {
    apply(call, at_most);
}

const OpDef op_LessOrEqual = {"LessOrEqual", SATURATING_OP, .run = run_less_or_equal};

static void run_greater(const OpCall *call) {
    apply_swapped(call, less);
}

const OpDef op_Greater = {"Greater", SATURATING_OP, .run = run_greater};

static void run_greater_or_equal(const OpCall *call) {
    apply_swapped(call, at_most);
}

const OpDef op_GreaterOrEqual = {"GreaterOrEqual", SATURATING_OP, .run = run_greater_or_equal};

UNARY_TO(is_nan_f32, float, uint8_t, isnan(x) != 0)
UNARY_TO(is_nan_f64, double, uint8_t, isnan(x) != 0)

static void run_is_nan(const OpCall *call) {
    apply(call, (Formula){is_nan_f32, is_nan_f64});
}

const OpDef op_IsNaN = {"IsNaN", SATURATING_OP, .run = run_is_nan};

UNARY_TO(is_either_f32, float, uint8_t, (x == alpha) | (x == beta))
UNARY_TO(is_either_f64, double, uint8_t, (x == alpha) | (x == beta))

static void run_is_inf(const OpCall *call) {
    // Nothing equals NaN.
    double positive = attr_int(call->node, "detect_positive", 1) ? INFINITY : NAN;
    double negative = attr_int(call->node, "detect_negative", 1) ? -INFINITY : NAN;
    apply(call, (Formula){is_either_f32, is_either_f64, .alpha = positive, .beta = negative});
}

const OpDef op_IsInf = {"IsInf", SATURATING_OP, .run = run_is_inf};
