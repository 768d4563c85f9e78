// A float literal that is another plus the product of two thin matrices: a weight with its adapter
// merged in. It is computed as it is read, so writing such a model takes no memory for its weights.
#pragma once

#include "ir/ir.h"

// Element (i, j) is that of the base plus the sum over k of left[i][k] * right[k][j].
typedef struct LowRankSum {
    const Literal *base; // dense, and taken as a matrix of its first axis by all the others
    const float *left, *right;
    int64_t rank;
} LowRankSum;

// It has the base's type and dims, and borrows all that the sum points to.
Literal *low_rank_new(Arena *arena, LowRankSum sum);
// In the base's type. It never fails.
void low_rank_read(const LowRankSum *sum, int64_t first, int64_t count, void *elements);
// Gives every such initializer bytes of its own, which the passes expect.
void compute_low_rank_sums(Model *model);
