// Changing a tensor's layout, while running.
#pragma once

#include "runtime/dnnl/layout.h"

// With neither a primitive nor a relayout, there is nothing to do.
typedef struct {
    Primitive primitive;
    const Relayout *relayout;
    DType dtype;
    size_t padded_size; // in bytes; 0 if there is no padding to clear
} Reorder;

static inline bool reorder_is_needed(const Reorder *reorder) {
    return reorder->primitive.handle || reorder->relayout;
}

// The elements have the type of `to`, whatever `from` says.
Reorder reorder_new(Builder *builder, Desc to, Desc from);
void reorder_run(const Reorder *reorder, void *to, const void *from, char *scratch);
