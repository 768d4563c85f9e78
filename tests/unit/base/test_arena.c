#include <stdalign.h>

#include "support.h"

static bool all_bytes_are(const uint8_t *bytes, size_t size, uint8_t value) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != value)
            return false;
    return true;
}

TEST(arena, hands_out_aligned_memory_that_does_not_overlap) {
    enum { COUNT = 250 };
    uint8_t *blocks[COUNT];
    size_t sizes[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        sizes[i] = i % 50 == 49 ? 3000000 : i * i * 7 % 1500;
        blocks[i] = (i % 2 ? arena_array : arena_buffer)(arena, sizes[i], 1);
        cr_assert_not_null(blocks[i]);
        cr_assert_eq((uintptr_t)blocks[i] % (i % 2 ? alignof(max_align_t) : BUFFER_ALIGNMENT), 0);
        cr_assert(i % 2 == 0 || all_bytes_are(blocks[i], sizes[i], 0));
        memset(blocks[i], (int)i, sizes[i]);
        arena_format(arena, "%zu", i); // leaves the cursor at any alignment
    }
    for (size_t i = 0; i < COUNT; i++)
        cr_assert(all_bytes_are(blocks[i], sizes[i], (uint8_t)i), "block %zu was overwritten", i);
}

TEST(arena, fails_on_an_impossible_size) {
    ASSERT_FAILS("out of memory", arena_array(arena, SIZE_MAX / 2 + 1, 2));
    ASSERT_FAILS("out of memory", arena_buffer(arena, SIZE_MAX - 8, 1));
    cr_assert_eq(last_failure.status, STATUS_NO_MEMORY);
    cr_assert_null(arena_try_allocate(arena, SIZE_MAX));
}

typedef struct {
    Text *log;
    char letter;
} Entry;

static void write_letter(void *resource) {
    const Entry *entry = resource;
    text_add(entry->log, "%c", entry->letter);
}

static Arena *logging(Arena *arena, Text *log, char letter) {
    Entry entry = {log, letter};
    arena_defer(arena, write_letter, arena_copy(arena, &entry, 1, sizeof entry));
    return arena;
}

TEST(arena, frees_children_and_then_cleans_up_newest_first) {
    Text log = text_new(arena);
    Arena *parent = logging(logging(arena_new(NULL), &log, 'd'), &log, 'c');
    logging(arena_new(logging(arena_new(parent), &log, 'b')), &log, 'a');
    arena_free(parent);
    arena_free(NULL);
    cr_assert_str_eq(log.chars, "abcd");
}

TEST(arena, lets_any_child_leave_early) {
    for (int leaving = 0; leaving < 3; leaving++) {
        Text log = text_new(arena);
        Arena *parent = arena_new(arena), *other = arena_new(arena), *children[3];
        for (int i = 0; i < 3; i++)
            children[i] = logging(arena_new(parent), &log, (char)('0' + i));
        arena_move(children[leaving], other);
        arena_free(children[(leaving + 1) % 3]);
        arena_free(parent);
        arena_free(other);
        const char *expected[] = {"120", "201", "012"};
        cr_assert_str_eq(log.chars, expected[leaving]);
    }
}

TEST(arena, grows_vectors_and_copies_text) {
    VEC(size_t) numbers = {0};
    PUSH(arena, numbers, 0);
    while (numbers.count < 1000)
        PUSH(arena, numbers, numbers.items[numbers.count - 1] + 3);
    for (size_t i = 0; i < numbers.count; i++)
        cr_assert_eq(numbers.items[i], 3 * i);
    cr_assert_str_eq(arena_string(arena, "weights", 6), "weight");
    cr_assert_str_eq(arena_string(arena, NULL, 0), "");
    cr_assert_eq(strlen(arena_format(arena, "%5000d", 1)), 5000);
}
