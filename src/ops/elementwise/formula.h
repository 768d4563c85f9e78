// An elementwise operator is a formula, compiled for the few types in which all others compute.
#pragma once

#include "ops/elementwise/map.h"
#include "ops/op.h"

// A type whose function is null computes in fp64.
typedef struct Formula {
    RowFunction *f32, *f64;
    RowFunction *i64, *u64; // for all signed and all unsigned types; results wrap to fit
    RowFunction *boolean;
    // In place of f32 in a fused node or for a half result; may be null. It is faster, and gives 0
    // for the denormals of an activation's tail, which would slow down the product that reads them
    // tenfold.
    RowFunction *fused;
    Cost cost;
    double alpha, beta; // for floats alone
} Formula;

// Fills `out` from up to MAX_OPERANDS tensors, in the first one's type.
void apply_to(const Tensor *out, const Tensor *const *in, size_t count, Formula formula);

// The same from the call's inputs to its output.
static inline void apply(const OpCall *call, Formula formula) {
    apply_to(call->out[0], call->in, call->input_count, formula);
}

static inline RowFunction *fused_function(const Formula *formula) {
    return formula->fused ? formula->fused : formula->f32;
}

// An operator's `formula`, from the fields of a Formula, which may read the `call`.
#define FORMULA(name, ...)                                                                         \
    static Formula formula_of_##name(__attribute__((unused)) const OpCall *call) {                 \
        return (Formula){__VA_ARGS__};                                                             \
    }
#define BY_FORMULA(name) .formula = formula_of_##name, .run = run_formula
void run_formula(const OpCall *call);

// The shape rule that broadcasts all the inputs together.
void shape_by_broadcast(const OpCall *call);

// One formula as name_f32 and name_f64. With <tgmath.h>, its functions follow the type.
#define FLOAT_UNARY(name, formula)                                                                 \
    UNARY(name##_f32, float, formula) UNARY(name##_f64, double, formula)
#define FLOAT_BINARY(name, formula)                                                                \
    BINARY(name##_f32, float, formula) BINARY(name##_f64, double, formula)

// The fields that most definitions share.
#define UNARY_OP(class)                                                                            \
    .traits = OP_ELEMENTWISE | OP_ANY_FLOATS, .precision = (class), .shape = shape_like_input
#define BROADCAST_OP(class)                                                                        \
    .traits = OP_ELEMENTWISE | OP_ANY_FLOATS, .precision = (class), .shape = shape_by_broadcast
#define SATURATING_OP                                                                              \
    .traits = OP_ELEMENTWISE | OP_ANY_FLOATS | OP_SATURATES, .precision = CLASS_FOLLOW,            \
    .shape = shape_by_broadcast
