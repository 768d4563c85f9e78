#include "runtime/cache.h"

#include "base/lock.h"

struct Cache {
    pthread_mutex_t *lock; // of the shelves
    CacheEntry **shelves;  // each from its newest entry on
    size_t shelf_count, shelf_capacity;
};

int64_t bucket_size(int64_t size) {
    enum { LEAST_STEP = 16, STEPS = 16 };
    int64_t step = 1;
    while (size > LEAST_STEP ? step < LEAST_STEP || step * STEPS < size : step < size)
        step *= 2;
    return (size + step - 1) / step * step;
}

void key_add_words(Arena *arena, CacheKey *key, const int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        PUSH(arena, *key, words[i]);
}

void key_add_shape(Arena *arena, CacheKey *key, const Tensor *tensor) {
    bool is_dense = tensor->kind == TENSOR_DENSE;
    PUSH(arena, *key, is_dense ? tensor->shape.rank : -1);
    key_add_words(arena, key, tensor->shape.dims, is_dense ? (size_t)tensor->shape.rank : 0);
}

void key_add_elements(Arena *arena, CacheKey *key, const Tensor *tensor) {
    size_t size = tensor_size(tensor);
    for (size_t done = 0; done < size; done += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)tensor->data + done, MIN(size - done, sizeof word));
        PUSH(arena, *key, word);
    }
}

bool entry_has_key(const CacheEntry *entry, const CacheKey *key) {
    return entry && entry->key.count == key->count &&
           (key->count == 0 ||
            memcmp(entry->key.items, key->items, key->count * sizeof *key->items) == 0);
}

CacheEntry *entry_hold(CacheEntry *entry) {
    atomic_fetch_add(&entry->holders, 1);
    return entry;
}

void entry_release(void *entry) {
    CacheEntry *held = entry;
    if (held && atomic_fetch_sub(&held->holders, 1) == 1)
        arena_free(held->arena);
}

static void empty_shelves(void *resource) {
    const Cache *cache = resource;
    for (size_t i = 0; i < cache->shelf_count; i++)
        for (CacheEntry *entry = cache->shelves[i], *older; entry; entry = older) {
            older = entry->older;
            entry_release(entry);
        }
}

Cache *cache_new(Arena *arena, size_t shelf_count, size_t shelf_capacity) {
    Cache *cache = NEW(arena, Cache);
    *cache = (Cache){lock_new(arena), NEW_ARRAY(arena, CacheEntry *, shelf_count), shelf_count,
                     shelf_capacity};
    arena_defer(arena, empty_shelves, cache);
    return cache;
}

static void put_first(CacheEntry **shelf, CacheEntry *entry) {
    entry->older = *shelf;
    *shelf = entry_hold(entry); // for the caller
}

CacheEntry *cache_find(Cache *cache, size_t shelf, const CacheKey *key) {
    pthread_mutex_lock(cache->lock);
    CacheEntry **link = &cache->shelves[shelf];
    while (*link && !entry_has_key(*link, key))
        link = &(*link)->older;
    CacheEntry *entry = *link;
    if (entry) {
        *link = entry->older;
        put_first(&cache->shelves[shelf], entry);
    }
    pthread_mutex_unlock(cache->lock);
    return entry;
}

CacheEntry *cache_add(Cache *cache, size_t shelf, const CacheKey *key, Arena *arena,
                      const void *item) {
    CacheEntry *entry = NEW(arena, CacheEntry);
    int64_t *words = arena_copy(arena, key->items, key->count, sizeof *key->items);
    *entry = (CacheEntry){NULL, arena, 1, {words, key->count, key->count}, item};
    arena_move(arena, NULL);
    pthread_mutex_lock(cache->lock);
    put_first(&cache->shelves[shelf], entry);
    CacheEntry **link = &cache->shelves[shelf];
    for (size_t kept = 0; *link && kept < cache->shelf_capacity; kept++)
        link = &(*link)->older;
    CacheEntry *dropped = *link;
    *link = NULL;
    pthread_mutex_unlock(cache->lock);
    entry_release(dropped);
    return entry;
}
