// Weights laid end to end, so that the optimizer and the ranks see one vector. Each starts on a
// cache line, and the gaps hold zeros.
#pragma once

#include "data/data.h"
#include "passes/autodiff/training.h"

typedef struct {
    Weights weights;
    int64_t *offsets;
    int64_t count; // of the vector
    float *values;
} Bank;

// With the values that the weights have in their model.
Bank bank_new(Arena *arena, Weights weights);
// Another vector with the bank's layout, of zeros.
float *bank_vector(Arena *arena, const Bank *bank);
Tensor bank_tensor(const Bank *bank, const float *vector, size_t i);

// Adds views of the vector's tensors, named after the weights behind a prefix.
void bank_list(Arena *arena, const Bank *bank, const float *vector, const char *prefix,
               NamedTensors *list);
// The reverse: fills the vector from the tensors so named. fp32 ones may be unaligned.
void bank_fill(const Bank *bank, float *vector, NamedTensors list, const char *prefix,
               DTypeSet dtypes);
