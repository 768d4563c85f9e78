#include "runtime/memory_plan.h"
#include "support.h"

TEST(memory_plan, runs_a_chain_in_two_buffers) {
    Block blocks[100];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = (Block){1000, i, i + 1};
    cr_assert_eq(memory_plan(blocks, COUNT_OF(blocks)), 2048);
    cr_assert_eq(memory_plan(blocks, 0), 0);
}

TEST(memory_plan, fills_the_tightest_gap) {
    Block blocks[] = {{512, 0, 0}, {64, 0, 9}, {128, 0, 0}, {64, 0, 9}, {128, 1, 9}, {512, 1, 9}};
    cr_assert_eq(memory_plan(blocks, COUNT_OF(blocks)), 768);
    cr_assert_eq(blocks[4].offset, blocks[2].offset);
}

static size_t below(uint64_t *state, size_t bound) {
    *state = *state * 6364136223846793005u + 1;
    return (size_t)(*state >> 33) % bound;
}

TEST(memory_plan, keeps_live_blocks_apart_and_wastes_little) {
    enum { COUNT = 200 };
    for (uint64_t seed = 0; seed < 20; seed++) {
        uint64_t state = seed;
        Block blocks[COUNT];
        for (size_t i = 0, step = 0; i < COUNT; i++, step += below(&state, 2))
            blocks[i] = (Block){below(&state, 8) * 1000, step, step + below(&state, 12)};
        size_t total = memory_plan(blocks, COUNT), most_live = 0;
        bool sound = true;
        for (const Block *a = blocks; a < blocks + COUNT; a++) {
            sound &= a->offset % BUFFER_ALIGNMENT == 0 && a->offset + a->size <= total;
            size_t live = a->size;
            for (const Block *b = blocks; b < a; b++) {
                if (b->last < a->first)
                    continue;
                live += b->size;
                sound &= a->offset >= b->offset + b->size || b->offset >= a->offset + a->size;
            }
            most_live = MAX(most_live, live);
        }
        cr_assert(sound, "seed %d", (int)seed);
        cr_assert_leq(total, most_live * 3 / 2);
    }
}

TEST(memory_plan, refuses_what_cannot_be_addressed) {
    Block blocks[] = {{SIZE_MAX / 5, 0, 1}, {SIZE_MAX / 5, 0, 1}};
    ASSERT_FAILS("out of memory", memory_plan(blocks, 2));
}
