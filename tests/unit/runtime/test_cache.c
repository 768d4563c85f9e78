#include "runtime/cache.h"
#include "support.h"

static CacheKey key_of(Arena *arena, Shape first, Shape second) {
    CacheKey key = {0};
    key_add_shape(arena, &key, &(Tensor){.shape = first});
    key_add_shape(arena, &key, &(Tensor){.shape = second});
    return key;
}

static void mark_freed(void *flag) {
    *(bool *)flag = true;
}

static CacheEntry *add_flag(Cache *cache, const CacheKey *key, bool *freed) {
    Arena *own = scratch_arena();
    arena_defer(own, mark_freed, freed);
    return cache_add(cache, 1, key, own, freed);
}

static const void *look_up(Cache *cache, const CacheKey *key) {
    CacheEntry *entry = cache_find(cache, 1, key);
    const void *item = entry ? entry->item : NULL;
    entry_release(entry);
    return item;
}

TEST(cache, frees_the_least_recently_used) {
    CacheKey keys[] = {key_of(arena, SHAPE(1, 2), SHAPE(3)), key_of(arena, SHAPE(1), SHAPE(2, 3)),
                       key_of(arena, SHAPE(1), SHAPE(2, 4))};
    bool *freed = NEW_ARRAY(arena, bool, COUNT_OF(keys));
    Cache *cache = cache_new(arena, 2, 2);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        cr_assert_null(cache_find(cache, 1, &keys[i]));
        entry_release(add_flag(cache, &keys[i], &freed[i]));
        cr_assert_eq(look_up(cache, &keys[0]), &freed[0]);
    }
    cr_assert(!freed[0] && freed[1] && !freed[2]);
    cr_assert_null(look_up(cache, &keys[1]));
    cr_assert_eq(look_up(cache, &keys[2]), &freed[2]);
    cr_assert_null(cache_find(cache, 0, &keys[2]));
}

TEST(cache, an_entry_outlives_its_place_while_it_is_held) {
    CacheKey first = key_of(arena, SHAPE(1), SHAPE(2)), second = key_of(arena, SHAPE(2), SHAPE(1));
    bool *freed = NEW_ARRAY(arena, bool, 2);
    Cache *cache = cache_new(arena, 2, 1);
    CacheEntry *held = add_flag(cache, &first, &freed[0]);
    entry_release(add_flag(cache, &second, &freed[1]));
    cr_assert(!look_up(cache, &first) && !freed[0]);
    entry_release(held);
    cr_assert(freed[0] && !freed[1]);
}
