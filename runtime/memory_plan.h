// Packs blocks with known lifetimes into one workspace.
#pragma once

#include "base/arena.h"

typedef struct {
    size_t size;
    size_t first, last; // the steps that write it and last read it
    size_t offset;      // the result, a multiple of BUFFER_ALIGNMENT
} Block;

// Gives offsets to blocks that are in order of `first`, so that no two overlap while both are
// live. Returns the size of the workspace.
size_t memory_plan(Block *blocks, size_t count);
