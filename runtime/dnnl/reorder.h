// Changing the layout of weights, while running.
#pragma once

#include "runtime/dnnl/primitive.h"

// With neither a primitive nor a relayout, there is nothing to do.
typedef struct {
    Primitive primitive;
    const Relayout *relayout;
    DType dtype;
    Layout to;
} Reorder;

static inline bool reorder_is_needed(const Reorder *reorder) {
    return reorder->primitive.handle || reorder->relayout;
}

// The elements have the type of `to`, whatever `from` says.
Reorder reorder_new(Arena *arena, dnnl_engine_t engine, Desc to, Desc from);
void reorder_run(const Reorder *reorder, void *to, const void *from, Arena *scratch);
