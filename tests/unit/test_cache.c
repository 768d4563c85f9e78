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

TEST(cache, frees_the_least_recently_used) {
    CacheKey keys[] = {key_of(arena, SHAPE(1, 2), SHAPE(3)), key_of(arena, SHAPE(1), SHAPE(2, 3)),
                       key_of(arena, SHAPE(1), SHAPE(2, 4))};
    bool *freed = NEW_ARRAY(arena, bool, COUNT_OF(keys));
    Cache cache = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        cr_assert_null(cache_find(&cache, &keys[i]));
        Arena *own = arena_new(arena);
        arena_defer(own, mark_freed, &freed[i]);
        cache_add(&cache, 2, &keys[i], own, &freed[i]);
        cr_assert_eq(cache_find(&cache, &keys[0])->item, &freed[0]);
    }
    cr_assert(!freed[0] && freed[1] && !freed[2]);
    cr_assert_null(cache_find(&cache, &keys[1]));
    cr_assert_eq(cache_find(&cache, &keys[2])->item, &freed[2]);
}
