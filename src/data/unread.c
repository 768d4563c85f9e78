#include "data/unread.h"

#include "base/text.h"

void unread_add(Arena *arena, Unread *unread, Names names) {
    for (size_t i = 0; i < names.count; i++) {
        if (map_get(&unread->seen, names.items[i]))
            continue;
        char *name = arena_format(arena, "%s", names.items[i]);
        map_put(arena, &unread->seen, name, name);
        PUSH(arena, unread->names, name);
    }
}

const char *unread_text(Arena *arena, const Unread *unread) {
    bool is_one = unread->names.count == 1;
    return arena_format(arena, "the %s %s %s not used", is_one ? "array" : "arrays",
                        names_text(arena, unread->names), is_one ? "is" : "are");
}

const char *names_text(Arena *arena, Names names) {
    enum { MOST_SHOWN = 8 };
    Text text = text_new(arena);
    for (size_t i = 0; i < MIN(names.count, MOST_SHOWN); i++)
        text_add(&text, "%s'%s'", i ? ", " : "", names.items[i]);
    if (names.count > MOST_SHOWN)
        text_add(&text, " and %zu more", names.count - MOST_SHOWN);
    return names.count ? text.chars : "none";
}
