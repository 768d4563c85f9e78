// Recycles large blocks of memory. malloc() returns those to the system, and each page then faults
// again on its next use. Threads may share a recycler.
#pragma once

#include "base/arena.h"

// The recycler lasts until this arena, and every arena given to recycler_hold(), has ended.
Recycler *recycler_new(Arena *arena);
void recycler_hold(Arena *arena, Recycler *recycler);

// As malloc() and free(), which they are for a null recycler.
void *recycler_take(Recycler *recycler, size_t size);
void recycler_give(Recycler *recycler, void *block, size_t size);

// Ends a round of use, such as a run. A block that lies idle for IDLE_ROUNDS rounds is freed.
void recycler_age(Recycler *recycler);
enum { IDLE_ROUNDS = 64 };
void recycler_empty(Recycler *recycler); // frees every idle block now

// Rounds up by less than a quarter, so that a block also serves similar sizes.
size_t size_class(size_t size);
