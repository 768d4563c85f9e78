// What the quantising operators share.
#pragma once

#include <tgmath.h>

#include "ir/quantized.h"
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

// DequantizeLinear in blocks, as onnxruntime's operators need it. The zero points may be floats, or
// else all the attribute `zero_point`. The scales broadcast along the axes other than `axis`, and a
// `block_size` of 0 is that whole axis.
extern const OpDef op_DequantizeBlocks;

// How the operands of a DequantizeLinear, or of that operator, lie. The literals are left unset.
Quantization linear_layout(const OpCall *call);
Quantization blocks_layout(const OpCall *call);

// The limits of an integer type of at most 16 bits.
static inline double lowest_level(DType dtype) {
    return dtype_in(dtype, SIGNED_INTEGERS) || code_sign(dtype) ? -(1 << (dtype_bits(dtype) - 1))
                                                                : 0;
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
