// A strided walk as a table, which keeps index arithmetic out of the loops that repeat the walk.
#pragma once

#include "ops/tensor.h"

// The offset of each element of `shape`, in row-major order, under the given strides.
static inline int64_t *offset_table(Arena *arena, const Shape *shape, const int64_t *strides) {
    int64_t count = shape_count(shape);
    int64_t *table = arena_buffer(arena, (size_t)count, sizeof *table);
    if (count == 0)
        return table;
    table[0] = 0;
    int64_t filled = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        for (int64_t i = filled; i < filled * shape->dims[axis]; i++)
            table[i] = table[i - filled] + strides[axis];
        filled *= shape->dims[axis];
    }
    return table;
}
