#include "ops/elementwise/derivative.h"

PARTIAL(WhereEqual, a == b ? dy : 0)

Value *emit_where_equal(Backward *b, Value *dy, Value *left, Value *right) {
    return EMIT_OP(b, &op_WhereEqual, dy, left, right);
}

FORMULA_OP(RatioOrZero, OPERAND(a, 0); OPERAND(b, 1), b == 0 ? 0 : a / b)

Value *emit_ratio_or_zero(Backward *b, Value *dividend, Value *divisor) {
    return EMIT_OP(b, &op_RatioOrZero, dividend, divisor);
}
