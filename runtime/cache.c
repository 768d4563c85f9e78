#include "runtime/cache.h"

void key_add_shape(Arena *arena, CacheKey *key, const Tensor *tensor) {
    bool is_dense = tensor->kind == TENSOR_DENSE;
    PUSH(arena, *key, is_dense ? tensor->shape.rank : -1);
    for (int axis = 0; is_dense && axis < tensor->shape.rank; axis++)
        PUSH(arena, *key, tensor->shape.dims[axis]);
}

void key_add_elements(Arena *arena, CacheKey *key, const Tensor *tensor) {
    size_t size = tensor_size(tensor);
    for (size_t done = 0; done < size; done += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)tensor->data + done, MIN(size - done, sizeof word));
        PUSH(arena, *key, word);
    }
}

static bool keys_equal(const CacheKey *a, const CacheKey *b) {
    return a->count == b->count &&
           (a->count == 0 || memcmp(a->items, b->items, a->count * sizeof *a->items) == 0);
}

const CacheEntry *cache_find(Cache *cache, const CacheKey *key) {
    for (CacheEntry **link = &cache->newest; *link; link = &(*link)->older) {
        CacheEntry *entry = *link;
        if (keys_equal(&entry->key, key)) {
            *link = entry->older;
            entry->older = cache->newest;
            cache->newest = entry;
            return entry;
        }
    }
    return NULL;
}

void cache_add(Cache *cache, size_t capacity, const CacheKey *key, Arena *arena, const void *item) {
    CacheEntry *entry = NEW(arena, CacheEntry);
    int64_t *words = arena_copy(arena, key->items, key->count, sizeof *key->items);
    *entry = (CacheEntry){cache->newest, arena, {words, key->count, key->count}, item};
    cache->newest = entry;
    for (size_t kept = 1; entry->older; kept++) {
        CacheEntry *older = entry->older;
        if (kept < capacity) {
            entry = older;
        } else {
            entry->older = older->older;
            arena_free(older->arena);
        }
    }
}
