// A small cache of things made for certain shapes, which drops the least recently used.
#pragma once

#include "ops/tensor.h"

typedef VEC(int64_t) CacheKey;

void key_add_shape(Arena *arena, CacheKey *key, const Tensor *tensor);
void key_add_elements(Arena *arena, CacheKey *key, const Tensor *tensor);

typedef struct CacheEntry {
    struct CacheEntry *older;
    Arena *arena; // holds the entry and its item
    CacheKey key;
    const void *item;
} CacheEntry;

typedef struct {
    CacheEntry *newest;
} Cache; // zeroed means empty

const CacheEntry *cache_find(Cache *cache, const CacheKey *key); // null if absent
// Takes an item with the arena that it was made in, and frees the entries beyond `capacity`.
void cache_add(Cache *cache, size_t capacity, const CacheKey *key, Arena *arena, const void *item);
