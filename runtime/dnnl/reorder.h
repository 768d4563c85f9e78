// Changing the layout of weights, while running.
#pragma once

#include "runtime/dnnl/primitive.h"

typedef struct {
    bool is_needed;
    Primitive primitive; // without a handle where oneDNN has no fast one
    DType dtype;
    Layout to, from;
} Reorder;

// The elements have the type of `to`, whatever `from` says.
Reorder reorder_new(Arena *arena, dnnl_engine_t engine, Desc to, Desc from);
void reorder_run(const Reorder *reorder, void *to, const void *from, Arena *scratch);
