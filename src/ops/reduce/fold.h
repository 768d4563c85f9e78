// Folding a tensor along any axes. The result does not depend on the number of threads.
#pragma once

#include "ops/op.h"

// Minimum and maximum keep NaN.
typedef enum {
    FOLD_SUM,
    FOLD_MAGNITUDES, // their sum
    FOLD_SQUARES,    // their sum
    FOLD_PRODUCT,
    FOLD_MAXIMUM,
    FOLD_MINIMUM,
} Fold;

typedef uint32_t AxisSet;
#define AXIS(axis) ((AxisSet)1 << (axis))

// The axes that a Reduce operator's call names, for an operand of that rank.
AxisSet reduced_axes(const OpCall *call, int rank);

// The type in which totals are kept: fp64, or a 64-bit integer that wraps.
static inline DType total_type(DType dtype) {
    if (dtype_in(dtype, FLOATS))
        return DTYPE_F64;
    return dtype_in(dtype, SIGNED_INTEGERS) ? DTYPE_I64 : DTYPE_U64;
}

// A tensor in the arena, not zeroed.
Tensor scratch_tensor(Arena *arena, DType dtype, Shape shape);
// The tensor as `dtype`: itself, or a copy in the arena.
Tensor tensor_as(Arena *arena, const Tensor *tensor, DType dtype);

// The tensor in a type that kernels here read: fp32, or else its total_type().
static inline Tensor tensor_to_fold(Arena *arena, const Tensor *tensor) {
    return tensor->dtype == DTYPE_F32 ? *tensor
                                      : tensor_as(arena, tensor, total_type(tensor->dtype));
}

// The shape with the axes at 1 if `keep`, else without them.
Shape shape_folded(const Shape *shape, AxisSet axes, bool keep);

// New totals, with the axes kept at 1. A total of no elements is the fold's identity in the
// tensor's own type.
Tensor fold_axes(Arena *arena, const Tensor *tensor, AxisSet axes, Fold fold);
