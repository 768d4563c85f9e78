// The fp32 matrix product, cut into blocks that fit the caches. Either factor may be held in a half
// type, and b as codes too. They become fp32 a block at a time.
#pragma once

#include "ops/fused/product_sum.h"
#include "runtime/cpu/strip.h"

typedef struct {
    const StripKernel *kernel;
    Product product; // of fp32
    // If set, this makes the blocks of a, which need not lie anywhere as a matrix.
    void (*read_a)(const void *context, MatrixBlock block, float *to, int64_t to_stride);
    bool b_is_packed; // as panels of [depth][panel_width], with zeros after its end
    // If set, this gets the sums, and the product has no c.
    const Epilogue *epilogue;
    const void *context;
    const CodePanel *codes; // if set, the first of the panels that b is packed in
} BlockedProduct;

// Threaded, except inside a parallel loop. The results do not depend on the number of threads.
void blocked_multiply(const BlockedProduct *blocked);
void blocked_multiply_sum(const StripKernel *kernel, const ProductSumTask *task);

static inline int64_t divide_up(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

// The step, a multiple of `unit`, that covers `count` in the fewest even pieces of at most `limit`.
static inline int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
    return divide_up(divide_up(count, MAX(divide_up(count, limit), 1)), unit) * unit;
}

static inline int64_t panels_in(const StripKernel *kernel, int64_t columns) {
    return divide_up(columns, kernel->panel_width);
}
