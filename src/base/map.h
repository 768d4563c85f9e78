// A hash map from strings to pointers. It borrows its keys, and has no iteration, so that hash
// order can never reach an output.
#pragma once

#include "base/arena.h"

typedef struct {
    struct MapEntry *entries;
    size_t count, capacity, seed;
} Map; // zeroed means empty

void *map_get(const Map *map, const char *key); // null if absent
void map_put(Arena *arena, Map *map, const char *key, void *value);
Map map_copy(Arena *arena, const Map *map);
