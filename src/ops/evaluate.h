// Calling an operator's reference kernel: what constant folding and the executor share.
#pragma once

#include "ops/op.h"

// Whether the kernel takes half tensors as they are.
static inline bool op_takes_half(const Node *node) {
    return op_has(node, OP_MOVES | OP_TAKES_HALF | OP_SHAPE_ONLY) ||
           (node->mixes_floats && op_has(node, OP_ANY_FLOATS));
}

// The element types that the kernel has code for.
static inline DTypeSet op_types(const OpDef *def) {
    if (def->types)
        return def->types & HOLDABLE;
    return def->traits & (OP_MOVES | OP_SHAPE_ONLY | OP_CONVERTS) ? HOLDABLE : RUNNABLE;
}

// What is missing to run the node, such as "Resize with mode 'cubic'"; null if nothing is. A half
// type counts as fp32 where the kernel does not take it.
const char *op_missing(Arena *arena, const Node *node);

// Whether the results are dense tensors that follow from the inputs alone, by a kernel that takes
// those as they are. Only such a node may be evaluated ahead of a run.
bool op_can_run_early(const Node *node);

// A constant's type and shape, without its data.
Tensor tensor_for_literal(const Literal *literal);

// A call of the node on tensors that are indexed by value id. Its outputs get their types.
OpCall call_new(Arena *scratch, Heap *heap, const Node *node, Tensor *tensors);
// Makes a call that has been used as it was when new.
void call_reset(const OpCall *call, const Tensor *tensors);
void call_set_input(const OpCall *call, size_t i, const Tensor *tensor);

// Applies the shape rule, if there is one, and checks that its results can be addressed.
void call_shape(const OpCall *call);
// The size of the outputs together, in elements.
int64_t call_output_count(const OpCall *call);
// Gives a buffer from the heap to each shaped output that has no data.
void call_allocate(const OpCall *call);
// Runs the reference kernel after call_shape(). A view's output borrows its input's data and
// buffer.
void call_run(const OpCall *call);
