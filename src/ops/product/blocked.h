// The fp32 matrix product, cut into blocks that fit the caches. Either factor may be held in a half
// type, and is widened a block at a time.
#pragma once

#include "ops/product/strip.h"

// A part of a matrix.
typedef struct {
    int64_t row, rows, column, columns;
} Block;

typedef struct {
    const StripKernel *kernel;
    Product product; // of fp32
    // If set, this makes the blocks of a, which need not lie anywhere as a matrix.
    void (*read_a)(const void *context, Block block, float *to, int64_t to_stride);
    bool b_is_packed;     // by panels_pack(); its strides do not count
    const Finish *finish; // may be null
    // If set, this changes finished runs of the result while they are in the cache.
    void (*revise)(const void *context, float *values, int64_t count);
    const void *context;
} BlockedProduct;

// Threaded, except inside a parallel loop. It allocates nothing, and takes 230 kB of stack. The
// results do not depend on the number of threads.
void blocked_multiply(const BlockedProduct *blocked);

static inline int64_t divide_up(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

// The step, a multiple of `unit`, that covers `count` in the fewest even pieces of at most `limit`.
static inline int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
    return divide_up(divide_up(count, MAX(divide_up(count, limit), 1)), unit) * unit;
}

// ---- A constant b is packed once, as panels of [depth][panel_width] with zeros after its end.

static inline int64_t panels_in(const StripKernel *kernel, int64_t columns) {
    return divide_up(columns, kernel->panel_width);
}

// Copies a block of a b with `depth` rows to its place among the panels, in the type that it has.
// `from` starts at the block, whose first column must be the first of a panel.
void panels_pack(const StripKernel *kernel, void *panels, int64_t depth, Matrix from, Block block);
