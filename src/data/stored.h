// An array that stays in its file, and is read piece by piece. It takes no mapping, and no
// descriptor unless asked, so there may be any number of them.
#pragma once

#include "data/data.h"

typedef struct StoredArray StoredArray;

// For a tensor that lies in its file. One that stays open is read faster, and even if another file
// takes its path.
const StoredArray *stored_array_new(Arena *arena, const NamedTensor *array, bool stays_open);
// Reads bytes of its elements. Fails if the file is no longer the one that it was.
void stored_array_read(const StoredArray *array, size_t offset, size_t size, void *to);
