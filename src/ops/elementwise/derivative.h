// The gradient of an elementwise operator as a formula, which becomes a kernel of one pass.
#pragma once

#include "ops/elementwise/formula.h"
#include "ops/gradient.h"

// Defines op_Name, on fp32 operands that are loaded by the statements given. What follows the
// formula sets more of its Mapping, such as alpha, and may read the forward `node`'s attributes.
#define FORMULA_OP(Name, operands, formula, ...)                                                   \
    ROW_FUNCTION(row_##Name, float, float, operands, formula)                                      \
    static void run_##Name(const OpCall *call) {                                                   \
        __attribute__((unused)) const Node *node = call->node;                                     \
        map_elements(call->out[0], &(Mapping){row_##Name,                                          \
                                              {call->in[0], call->in[1], call->in[2]},             \
                                              {DTYPE_F32, DTYPE_F32, DTYPE_F32},                   \
                                              DTYPE_F32,                                           \
                                              __VA_ARGS__});                                       \
    }                                                                                              \
    static const OpDef op_##Name = {AMPC_OP(#Name, "Acd", "A"), BROADCAST_OP(CLASS_FOLLOW),        \
                                    .run = run_##Name};

// In dy, a and b, whatever the rule passes for those.
#define PARTIAL(Name, formula, ...)                                                                \
    FORMULA_OP(Name, OPERAND(dy, 0); OPERAND(a, 1); OPERAND(b, 2), formula, __VA_ARGS__)

#define UNARY_RULE(Name, operand, value, formula, ...)                                             \
    FORMULA_OP(Name##Grad, OPERAND(dy, 0); OPERAND(operand, 1), formula, __VA_ARGS__)              \
    static void gradient_of_##Name(Backward *b) {                                                  \
        give(b, 0, with_attributes(b, EMIT_OP(b, &op_##Name##Grad, b->dy, value)));                \
    }

// Each defines the rule gradient_of_Name. The formula is in dy and the input x, or the result y.
#define GRADIENT_IN_X(Name, formula, ...) UNARY_RULE(Name, x, b->x[0], formula, __VA_ARGS__)
#define GRADIENT_IN_Y(Name, formula, ...) UNARY_RULE(Name, y, b->y, formula, __VA_ARGS__)
// The same where a rounded y will do.
#define GRADIENT_IN_KEPT_Y(Name, formula) UNARY_RULE(Name, y, b->kept_y, formula, )

// For a slope that is infinite somewhere: a result that has no gradient there passes none on.
#define UNLESS_NO_GRADIENT(formula) (dy == 0 ? 0 : (formula))

// dy where a equals b, and else 0.
Value *emit_where_equal(Backward *b, Value *dy, Value *left, Value *right);
// A quotient that is 0 where the divisor is, as the gradient of a norm is taken to be at 0.
Value *emit_ratio_or_zero(Backward *b, Value *dividend, Value *divisor);
