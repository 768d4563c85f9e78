// Arenas own all memory and, through cleanups, every other resource. They form a tree: freeing
// one frees its children. Allocation never returns null; it fails (error.h). An arena is used by
// one thread at a time.
#pragma once

#include <stddef.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { BUFFER_ALIGNMENT = 64 };

typedef struct Arena Arena;
typedef struct Recycler Recycler; // see recycler.h

Arena *arena_new(Arena *parent); // the parent may be null
// Frees the children, runs the cleanups (newest first) and frees the memory. Accepts null.
void arena_free(Arena *arena);
// An arena with `size` bytes that arena_reset() keeps, so that short work need not call malloc().
// More comes from the recycler, which must outlast it, or be null.
Arena *arena_reusable(Arena *parent, size_t size, Recycler *recycler);
Arena *arena_nested(Arena *parent); // with the parent's recycler, so it may not move
// Ends all that is in the arena, and keeps the arena.
void arena_reset(Arena *arena);
// Moves the arena under another parent, or under none so that it outlives its trap.
void arena_move(Arena *arena, Arena *parent);
size_t arena_size(const Arena *arena); // in bytes, without its children
// Registers a cleanup. If that fails, the cleanup runs at once.
void arena_defer(Arena *arena, void (*cleanup)(void *), void *resource);

// Zeroed memory, aligned for any type.
void *arena_array(Arena *arena, size_t count, size_t size);
#define NEW(arena, type) ((type *)arena_array(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_array(arena, (size_t)(count), sizeof(type)))
// For bulk data: not zeroed, aligned to BUFFER_ALIGNMENT.
void *arena_buffer(Arena *arena, size_t count, size_t size);
// For other libraries' callbacks: not zeroed, null when memory runs out.
void *arena_try_allocate(Arena *arena, size_t size);

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size);
char *arena_string(Arena *arena, const char *text, size_t length);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

// A growing array; zeroed means empty. Pushing may move the items.
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }
#define PUSH(arena, vec, ...)                                                                      \
    do {                                                                                           \
        if ((vec).count == (vec).capacity)                                                         \
            (vec).items = arena_grow(arena, (vec).items, &(vec).capacity, sizeof *(vec).items);    \
        (vec).items[(vec).count] = (__VA_ARGS__);                                                  \
        (vec).count++;                                                                             \
    } while (0)
void *arena_grow(Arena *arena, const void *items, size_t *capacity, size_t size);
