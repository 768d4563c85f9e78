#include "base/map.h"

#include <stdint.h>
#include <string.h>

typedef struct MapEntry {
    const char *key;
    void *value;
} MapEntry;

// FNV-1a, with the well-mixed high half folded into the bits that index the table.
static uint64_t hash(const char *key, uint64_t seed) {
    uint64_t state = 0xcbf29ce484222325U ^ seed;
    for (; *key; key++)
        state = (state ^ (unsigned char)*key) * 0x100000001b3U;
    return state ^ (state >> 32);
}

static MapEntry *probe(const Map *map, const char *key) {
    for (uint64_t i = hash(key, map->seed);; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || strcmp(entry->key, key) == 0)
            return entry;
    }
}

static void grow(Arena *arena, Map *map) {
    Map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    larger.entries = NEW_ARRAY(arena, MapEntry, larger.capacity);
    // Addresses differ from run to run, so a file cannot choose names that all collide.
    larger.seed = (uintptr_t)larger.entries * 0x9e3779b97f4a7c15U >> 7;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *probe(&larger, map->entries[i].key) = map->entries[i];
    *map = larger;
}

void *map_get(const Map *map, const char *key) {
    return map->count ? probe(map, key)->value : NULL;
}

void map_put(Arena *arena, Map *map, const char *key, void *value) {
    if (2 * map->count >= map->capacity)
        grow(arena, map);
    MapEntry *entry = probe(map, key);
    map->count += !entry->key;
    *entry = (MapEntry){key, value};
}

Map map_copy(Arena *arena, const Map *map) {
    Map copy = *map;
    copy.entries = arena_copy(arena, map->entries, map->capacity, sizeof(MapEntry));
    return copy;
}
