// Disjoint sets of the integers below a count.
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct {
    uint32_t *parent;
} UnionFind;

static inline UnionFind union_find_new(Arena *arena, size_t count) {
    UnionFind sets = {NEW_ARRAY(arena, uint32_t, count)};
    for (uint32_t i = 0; i < count; i++)
        sets.parent[i] = i;
    return sets;
}

static inline uint32_t union_find_root(UnionFind sets, uint32_t item) {
    while (sets.parent[item] != item)
        item = sets.parent[item] = sets.parent[sets.parent[item]];
    return item;
}

// Returns the root of the joined set, which is its smallest member.
static inline uint32_t union_find_join(UnionFind sets, uint32_t a, uint32_t b) {
    a = union_find_root(sets, a);
    b = union_find_root(sets, b);
    return sets.parent[MAX(a, b)] = MIN(a, b);
}
