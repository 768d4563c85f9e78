// A primitive that multiplies two factors, with all that lies between it and a task's tensors:
// converting, padding and reordering them, and the part of the epilogue that it cannot do itself.
#pragma once

#include "ops/fused/epilogue.h"
#include "runtime/dnnl/reorder.h"
#include "runtime/weights.h"

enum { FACTOR_A, FACTOR_B, RESULT, OPERANDS };

typedef struct Problem Problem;
struct Problem {
    dnnl_engine_t engine;
    // As the primitive is to see them, with the axes in oneDNN's order. The factors' type is the
    // arithmetic's, and the result's is that of the task. They have no data.
    View views[OPERANDS];
    int arguments[OPERANDS];
    int weights;         // the operand whose layout the primitive chooses; OPERANDS for none
    Desc weights_layout; // if it may not choose
    // Both may be null. The channels are axis 1.
    const Epilogue *epilogue;
    bool takes_bias, accumulates;
    // Calls the dnnl_*_primitive_desc_create() for it. The bias may be null.
    dnnl_status_t (*describe)(const Problem *problem, dnnl_primitive_desc_t *made,
                              const Desc *descs, Desc bias, const_dnnl_primitive_attr_t attributes);
    const void *context;
};

// The primitive does the first parts of the epilogue.
typedef enum { FUSES_NOTHING, FUSES_AFFINE, FUSES_RELU } FusedPart;

typedef struct {
    Implementation implementation;
    Primitive primitive;
    View views[OPERANDS], residual;
    int arguments[OPERANDS], scale_argument, bias_argument, residual_argument;
    FusedPart fused;
    bool accumulates;
    int weights;
    Reorder reorder; // of the weights
} Operation;

// Takes the fastest implementation that oneDNN has, which may be slow, or null.
Operation operation_choose(Arena *arena, const Problem *problem);
// Generates its code. If the weights are to come packed, `packed` says in which layout.
void operation_compile(Arena *arena, const Problem *problem, Operation *operation, Desc packed);

// The tensors may be shorter than the problem's, and of other types and strides. `packed` is null
// or stands for factor b. With an epilogue, the result is a view of that one's.
void operation_run(const Operation *operation, const View *given, const Packed *packed,
                   const Epilogue *epilogue, Arena *scratch);
