// Tensors between the caller's form and the library's.
#pragma once

#include <ampc/ampc.h>

#include "data/data.h"

struct ampc_tensors {
    Arena *arena;
    NamedTensors tensors;
    ampc_tensor *items; // the same for the caller
};

// Detaches the arena, which holds the tensors' data, into a list for the caller.
ampc_tensors *tensors_for_caller(Arena *arena, NamedTensors tensors);
// The same tensors as the caller would describe them.
ampc_tensor *tensors_described(Arena *arena, NamedTensors tensors);
// Checks that the description is sound, and borrows its data.
Tensor tensor_from_caller(Arena *arena, const ampc_tensor *given);
// Leads from each name to its Tensor.
Map tensors_by_name(Arena *arena, NamedTensors tensors);
// Copies of tensors, with their elements.
Tensor *tensors_copy(Arena *arena, const Tensor *tensors, size_t count);
// A dense tensor or a sequence as another type. It is copied only if its type differs.
Tensor tensor_retyped(Arena *arena, const Tensor *tensor, DType dtype);

typedef struct {
    DType dtype;  // for floats
    DTypeSet own; // but for these, which keep their type
    double factor;
} Recast;

// New tensors for the caller, with each float multiplied by the factor.
ampc_tensors *tensors_recast(const ampc_tensor *tensors, size_t count, Recast how);
