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
} FlatWeights;

// With the values that the weights have in their model.
FlatWeights flat_new(Arena *arena, Weights weights);
// Fills a vector with those values.
void flat_fill_initial(const FlatWeights *flat, float *vector);
// Another vector with the same layout, of zeros.
float *flat_vector(Arena *arena, const FlatWeights *flat);
Tensor flat_tensor(const FlatWeights *flat, const float *vector, size_t i);

// Adds views of the vector's tensors, named after the weights behind a prefix.
void flat_list(Arena *arena, const FlatWeights *flat, const float *vector, const char *prefix,
               NamedTensors *list);
// The reverse: fills the vector from the tensors so named. fp32 ones may be unaligned.
void flat_fill(const FlatWeights *flat, float *vector, NamedTensors list, const char *prefix,
               DTypeSet dtypes);
