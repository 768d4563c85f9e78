// The epilogue of a convolution whose sums come by tiles.
#pragma once

#include "runtime/cpu/layer.h"
#include "runtime/cpu/winograd_maps.h"

// A panel's worth of the channels of some tiles.
typedef struct {
    Planes sums; // [tiles, panel], for each pixel of a tile
    int64_t pixels, tiles;
    const int64_t *places; // [tiles, pixels]: an element of the result, or negative for none
    int64_t first;         // channel
} TileResults;

// Returns whether all the sums were finite. It may overwrite them.
bool store_tiles(const Layer *layer, const TileResults *results);
