// Walks the steps with the live blocks in order of offset, and puts each new block in the tightest
// gap between them. That takes time in proportion to the blocks times those live at once, so
// when very many are live, further blocks get places of their own after all others.
#include "runtime/memory_plan.h"

#include <stdint.h>
#include <string.h>

enum { MOST_LIVE = 4096 };
#define UNPLACED SIZE_MAX

typedef struct {
    const Block **items;
    size_t count;
} Live;

static size_t padded_size(const Block *block) {
    return (block->size + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

static size_t end_of(const Block *block) {
    return block->offset + padded_size(block);
}

static void drop_dead(Live *live, size_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < live->count; i++)
        if (live->items[i]->last >= step)
            live->items[kept++] = live->items[i];
    live->count = kept;
}

// The position of the live block that follows the tightest gap; the count if no gap fits.
static size_t tightest_gap(const Live *live, size_t size) {
    size_t best = live->count, best_gap = SIZE_MAX;
    for (size_t i = 0; i < live->count; i++) {
        size_t gap = live->items[i]->offset - (i ? end_of(live->items[i - 1]) : 0);
        if (gap >= size && gap < best_gap) {
            best = i;
            best_gap = gap;
        }
    }
    return best;
}

// Returns its end.
static size_t place_at(Block *block, size_t offset) {
    block->offset = offset;
    if (block->size > PTRDIFF_MAX / 2 || end_of(block) > PTRDIFF_MAX / 2)
        fail_no_memory();
    return end_of(block);
}

size_t memory_plan(Block *blocks, size_t count) {
    Arena *scratch = scratch_arena();
    Live live = {NEW_ARRAY(scratch, const Block *, MIN(count, MOST_LIVE))};
    size_t total = 0;
    for (Block *block = blocks; block < blocks + count; block++) {
        drop_dead(&live, block->first);
        block->offset = UNPLACED;
        if (live.count == MOST_LIVE)
            continue;
        size_t at = tightest_gap(&live, padded_size(block));
        size_t end = place_at(block, at ? end_of(live.items[at - 1]) : 0);
        memmove(live.items + at + 1, live.items + at, (live.count - at) * sizeof(const Block *));
        live.items[at] = block;
        live.count++;
        total = MAX(total, end);
    }
    for (Block *block = blocks; block < blocks + count; block++)
        if (block->offset == UNPLACED)
            total = place_at(block, total);
    arena_free(scratch);
    return total;
}
