// What the quantising operators share.
#pragma once

#include <tgmath.h>

#include "ops/elementwise/map.h"
#include "ops/op.h"

// The tensor's elements in another shape.
static inline Tensor reshaped(const Tensor *tensor, Shape shape) {
    return (Tensor){.dtype = tensor->dtype, .shape = shape, .data = tensor->data};
}

// Stands in for an omitted zero point.
static inline Tensor zero_of(Arena *arena, DType dtype) {
    return (Tensor){.dtype = dtype, .data = NEW(arena, uint64_t)};
}

// The limits of an 8-bit or 16-bit integer type.
static inline double lowest_level(DType dtype) {
    return dtype_in(dtype, SIGNED_INTEGERS) ? -(1 << (dtype_bits(dtype) - 1)) : 0;
}

static inline double highest_level(DType dtype) {
    return lowest_level(dtype) + (1 << dtype_bits(dtype)) - 1;
}

// A row function that rounds `steps`, a formula in a and b, adds the zero point and saturates to
// [alpha, beta]. NaN becomes the lowest level.
#define QUANTIZER(name, In, Out, steps)                                                            \
    ROW_FUNCTION(name, In, Out, OPERAND(a, 0); OPERAND(b, 1); OPERAND(zero, 2);                    \
                 Number level = rint(steps) + zero,                                                \
                 (int32_t)(level > alpha ? MIN(level, beta) : alpha))
