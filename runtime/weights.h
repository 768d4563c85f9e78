// The one packer. A constant weight is copied once, into the layout that its kernel reads, and all
// nodes and shapes share that copy. The model's file is not resident beside it.
#pragma once

#include "ir/literal.h"
#include "runtime/layout.h"

typedef struct {
    DType dtype;
    Layout layout;
    const void *data;
    const void *description; // the backend's own of the layout, if it has set one
} Packed;

typedef struct PackedWeights PackedWeights;

PackedWeights *packed_weights_new(Arena *arena);
size_t packed_weights_count(const PackedWeights *weights);

// A constant as one of a backend's kernels sees it.
typedef struct {
    const Literal *literal;
    View plain;       // how its elements lie in the model; without data
    const char *user; // kernels that differ in this share no copy
} WeightSource;

Packed *weights_find(const PackedWeights *weights, const WeightSource *source); // null if none
// Adds a copy unless there is one, which may have another layout. The type is its own or fp32.
Packed *weights_pack(PackedWeights *weights, const WeightSource *source, DType dtype,
                     const Layout *layout);
// For a backend that fills a copy itself. The memory lasts as long as the weights.
void *weights_allocate(PackedWeights *weights, size_t size);
Packed *weights_keep(PackedWeights *weights, const WeightSource *source, Packed packed);
// Gives the new copies their elements. Accepts null.
void weights_fill(PackedWeights *weights);
