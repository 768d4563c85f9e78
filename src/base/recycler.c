#include "base/recycler.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/lock.h"
#include "base/sanitizer.h"

enum { SMALLEST_KEPT = 16 << 10, MOST_IDLE = 1024, SPARE_SIZE = 16 << 20 };

// Lies in the block itself.
typedef struct Idle {
    struct Idle *newer, *older;
    size_t size;
    uint64_t since; // a round
} Idle;

struct Recycler {
    Arena *arena;
    atomic_size_t holders;
    pthread_mutex_t *lock; // of all below
    Idle ring;             // the list's two ends: its older is the newest, its newer the oldest
    size_t idle_count, idle_size, taken_size, most_taken;
    uint64_t round;
};

size_t size_class(size_t size) {
    size_t step = 1;
    while (step <= size / 8)
        step *= 2;
    return (size + step - 1) / step * step;
}

static Idle *unlink_idle(Recycler *recycler, Idle *idle) {
    idle->newer->older = idle->older;
    idle->older->newer = idle->newer;
    recycler->idle_count--;
    recycler->idle_size -= idle->size;
    return idle;
}

static void release(void *resource) {
    Recycler *recycler = resource;
    if (atomic_fetch_sub(&recycler->holders, 1) > 1)
        return;
    for (Idle *idle = recycler->ring.newer, *next; idle != &recycler->ring; idle = next) {
        next = idle->newer;
        free(idle);
    }
    arena_free(recycler->arena);
}

void recycler_hold(Arena *arena, Recycler *recycler) {
    atomic_fetch_add(&recycler->holders, 1);
    arena_defer(arena, release, recycler);
}

Recycler *recycler_new(Arena *arena) {
    Arena *own = scratch_arena();
    Recycler *recycler = NEW(own, Recycler);
    *recycler = (Recycler){own, .lock = lock_new(own), .ring = {&recycler->ring, &recycler->ring}};
    arena_move(own, NULL);
    recycler_hold(arena, recycler);
    return recycler;
}

// Little more lies idle than was ever in use at once, however the sizes drift. The spare is for the
// scratch of a run's kernels, which come one at a time and each want other sizes.
static void trim(Recycler *recycler) {
    for (Idle *oldest = recycler->ring.newer, *next; oldest != &recycler->ring; oldest = next) {
        if (recycler->idle_count <= MOST_IDLE &&
            recycler->idle_size <= recycler->most_taken + SPARE_SIZE &&
            recycler->round - oldest->since < IDLE_ROUNDS)
            return;
        next = oldest->newer;
        free(unlink_idle(recycler, oldest));
    }
}

// AddressSanitizer would miss a use of an idle block.
static bool recycles(const Recycler *recycler, size_t size) {
    return recycler && size >= SMALLEST_KEPT && !IS_SANITIZED;
}

void *recycler_take(Recycler *recycler, size_t size) {
    if (!recycles(recycler, size))
        return malloc(size);
    size = size_class(size);
    pthread_mutex_lock(recycler->lock);
    Idle *idle = recycler->ring.older;
    while (idle != &recycler->ring && idle->size != size)
        idle = idle->older;
    void *block = idle == &recycler->ring ? malloc(size) : unlink_idle(recycler, idle);
    recycler->taken_size += block ? size : 0;
    recycler->most_taken = MAX(recycler->most_taken, recycler->taken_size);
    pthread_mutex_unlock(recycler->lock);
    return block;
}

void recycler_give(Recycler *recycler, void *block, size_t size) {
    if (!recycles(recycler, size)) {
        free(block);
        return;
    }
    Idle *idle = block;
    pthread_mutex_lock(recycler->lock);
    *idle = (Idle){&recycler->ring, recycler->ring.older, size_class(size), recycler->round};
    idle->newer->older = idle->older->newer = idle;
    recycler->idle_count++;
    recycler->idle_size += idle->size;
    recycler->taken_size -= idle->size;
    trim(recycler);
    pthread_mutex_unlock(recycler->lock);
}

static void pass_rounds(Recycler *recycler, uint64_t count) {
    pthread_mutex_lock(recycler->lock);
    recycler->round += count;
    trim(recycler);
    pthread_mutex_unlock(recycler->lock);
}

void recycler_age(Recycler *recycler) {
    pass_rounds(recycler, 1);
}

void recycler_empty(Recycler *recycler) {
    pass_rounds(recycler, IDLE_ROUNDS);
}
