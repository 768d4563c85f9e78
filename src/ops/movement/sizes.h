// Sizes: a list of int64, or with the attribute `is_scalar` a single one, made from its inputs'
// shapes.
#pragma once

#include "ops/op.h"

// The attribute `terms` has these for each element, which is size * times / over. Without an input,
// which is then negative, it is `times`.
enum { SIZE_INPUT, SIZE_AXIS, SIZE_TIMES, SIZE_OVER, SIZE_FIELDS };
extern const OpDef op_Sizes;
