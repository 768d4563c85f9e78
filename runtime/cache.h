// Things made for certain shapes. Each shelf keeps its most recently used entries, and an entry
// that is dropped lives on while something holds it. Threads may share a cache.
#pragma once

#include <stdatomic.h>

#include "ops/tensor.h"

// Generating code takes milliseconds, so a size that may change from call to call is padded to one
// of a few: by at most 15, or an eighth of itself.
int64_t bucket_size(int64_t size);

typedef VEC(int64_t) CacheKey;

void key_add_words(Arena *arena, CacheKey *key, const int64_t *words, size_t count);
void key_add_shape(Arena *arena, CacheKey *key, const Tensor *tensor);
void key_add_elements(Arena *arena, CacheKey *key, const Tensor *tensor);

typedef struct CacheEntry {
    struct CacheEntry *older;
    Arena *arena; // holds the entry and its item
    atomic_size_t holders;
    CacheKey key;
    const void *item;
} CacheEntry;

typedef struct Cache Cache;

Cache *cache_new(Arena *arena, size_t shelf_count, size_t shelf_capacity);

// These two return an entry that the caller holds.
CacheEntry *cache_find(Cache *cache, size_t shelf, const CacheKey *key); // null if absent
// Takes over an item, with the arena that it was made in.
CacheEntry *cache_add(Cache *cache, size_t shelf, const CacheKey *key, Arena *arena,
                      const void *item);

bool entry_has_key(const CacheEntry *entry, const CacheKey *key); // false for null
CacheEntry *entry_hold(CacheEntry *entry);                        // which something holds already
void entry_release(void *entry);                                  // accepts null
