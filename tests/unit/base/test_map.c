#include "base/map.h"
#include "support.h"

TEST(map, keeps_its_entries_as_it_grows) {
    enum { COUNT = 5000 };
    int *values = NEW_ARRAY(arena, int, COUNT);
    Map map = {0};
    cr_assert_null(map_get(&map, ""));
    for (int i = 0; i < COUNT; i++)
        map_put(arena, &map, arena_format(arena, "layer.%d", i), &values[i]);
    cr_assert_eq(map.count, COUNT);
    for (int i = 0; i < 2 * COUNT; i++)
        if (map_get(&map, arena_format(arena, "layer.%d", i)) != (i < COUNT ? &values[i] : NULL))
            fail("key %d has another value", i);
}

TEST(map, replaces_a_value_in_one_copy_alone) {
    int first = 0, second = 0;
    Map map = {0};
    Map empty = map_copy(arena, &map);
    map_put(arena, &map, "", &first);
    Map copy = map_copy(arena, &map);
    map_put(arena, &copy, "", &second);
    cr_assert_eq(copy.count, 1);
    cr_assert_eq(map_get(&map, ""), &first);
    cr_assert_eq(map_get(&copy, ""), &second);
    cr_assert_null(map_get(&empty, ""));
}
