// A tensor seen as the lines that run along one axis: [outer, length, inner]. Where inner is above
// 1, a line is strided, so kernels work on a tile of neighbouring lines and vectorise across them.
#pragma once

#include "base/parallel.h"
#include "ops/tensor.h"

enum { TILE_WIDTH = 256 };

typedef struct {
    int64_t outer, length, inner;
} Lines;

// Element `i` of the tile's line `j` is at first + i * inner + j.
typedef struct {
    int64_t first, width;
} Tile;

static inline Lines lines_along(const Shape *shape, int axis) {
    return (Lines){shape_span(shape, 0, axis), shape->dims[axis],
                   shape_span(shape, axis + 1, shape->rank)};
}

static inline int64_t tiles_across(Lines lines) {
    return (lines.inner + TILE_WIDTH - 1) / TILE_WIDTH;
}

static inline Tile tile_at(Lines lines, int64_t number) {
    int64_t across = tiles_across(lines), column = number % across * TILE_WIDTH;
    return (Tile){number / across * lines.length * lines.inner + column,
                  MIN(TILE_WIDTH, lines.inner - column)};
}

// The body gets tiles' numbers, which are those of the lines when inner is 1.
static inline void parallel_for_tiles(Lines lines, ParallelBody *body, void *context) {
    parallel_for(lines.outer * tiles_across(lines),
                 grain_for(lines.length * MIN(lines.inner, TILE_WIDTH)), body, context);
}
