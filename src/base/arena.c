#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/budget.h"
#include "base/recycler.h"
#include "base/sanitizer.h"

enum { FIRST_KEPT_SIZE = 896, FIRST_BLOCK_SIZE = 2048, LARGEST_BLOCK_SIZE = 1 << 20 };

typedef struct Block {
    struct Block *next;
    size_t size;    // with this header
    size_t charged; // to the budget
} Block;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*run)(void *);
    void *resource;
} Cleanup;

struct Arena {
    Arena *first_child, *next_sibling;
    Arena **link; // the parent's or sibling's pointer to this arena
    Block *blocks;
    Cleanup *cleanups;
    char *cursor;
    size_t left, next_block_size;
    size_t kept_size; // of the memory that follows this header
    size_t blocks_size;
    Recycler *recycler; // may be null
};

static void rewind_arena(Arena *arena) {
    arena->blocks = NULL;
    arena->blocks_size = 0;
    arena->cleanups = NULL;
    arena->cursor = (char *)(arena + 1);
    arena->left = arena->kept_size;
    arena->next_block_size = FIRST_BLOCK_SIZE;
}

Arena *arena_reusable(Arena *parent, size_t size, Recycler *recycler) {
    size = IS_SANITIZED ? 0 : size;
    Arena *arena = malloc(sizeof *arena + size);
    if (!arena)
        fail_no_memory();
    *arena = (Arena){.kept_size = size, .recycler = recycler};
    rewind_arena(arena);
    arena_move(arena, parent);
    return arena;
}

Arena *arena_new(Arena *parent) {
    return arena_reusable(parent, FIRST_KEPT_SIZE, NULL);
}

Arena *arena_nested(Arena *parent) {
    return arena_reusable(parent, FIRST_KEPT_SIZE, parent->recycler);
}

void arena_move(Arena *arena, Arena *parent) {
    if (arena->link) {
        *arena->link = arena->next_sibling;
        if (arena->next_sibling)
            arena->next_sibling->link = arena->link;
    }
    arena->link = parent ? &parent->first_child : NULL;
    arena->next_sibling = parent ? parent->first_child : NULL;
    if (arena->next_sibling)
        arena->next_sibling->link = &arena->next_sibling;
    if (parent)
        parent->first_child = arena;
}

void arena_reset(Arena *arena) {
    for (Arena *child = arena->first_child, *next; child; child = next) {
        next = child->next_sibling;
        arena_free(child);
    }
    for (Cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->run(cleanup->resource);
    for (Block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        budget_refund(block->charged);
        recycler_give(arena->recycler, block, block->size);
    }
    rewind_arena(arena);
}

void arena_free(Arena *arena) {
    if (!arena)
        return;
    arena_reset(arena);
    arena_move(arena, NULL);
    free(arena);
}

size_t arena_size(const Arena *arena) {
    return arena->kept_size + arena->blocks_size;
}

static size_t padding(const char *address, size_t alignment) {
    return -(uintptr_t)address & (alignment - 1);
}

static char *add_block(Arena *arena, size_t size) {
    size_t charged = 0, whole = sizeof(Block) + size;
    Block *block = budget_charge(size, &charged) ? recycler_take(arena->recycler, whole) : NULL;
    if (!block)
        return NULL;
    *block = (Block){arena->blocks, whole, charged};
    arena->blocks = block;
    arena->blocks_size += size;
    return (char *)(block + 1);
}

// Huge pages take fewer faults to fill, and fewer look-ups to read. It is only advice.
static void prefer_huge_pages(char *block, size_t size) {
    enum { HUGE_PAGE = 2 << 20 };
    size_t before = padding(block, HUGE_PAGE);
    if (size >= before + HUGE_PAGE)
        madvise(block + before, (size - before) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static void *allocate_alone(Arena *arena, size_t size, size_t alignment) {
    char *block = add_block(arena, size + alignment - 1);
    if (!block)
        return NULL;
    prefer_huge_pages(block, size);
    size_t before = padding(block, alignment);
    FORBID_MEMORY(block, before);
    FORBID_MEMORY(block + before + size, alignment - 1 - before);
    return block + before;
}

static void *try_allocate(Arena *arena, size_t size, size_t alignment) {
    if (size > PTRDIFF_MAX / 2)
        return NULL;
    size_t worst_case = size + alignment - 1;
    if (worst_case >= arena->left) {
        if (IS_SANITIZED || worst_case > arena->next_block_size / 2)
            return allocate_alone(arena, size, alignment);
        char *shared = add_block(arena, arena->next_block_size);
        if (!shared)
            return NULL;
        arena->cursor = shared;
        arena->left = arena->next_block_size;
        arena->next_block_size = MIN(2 * arena->next_block_size, (size_t)LARGEST_BLOCK_SIZE);
    }
    size_t taken = padding(arena->cursor, alignment) + size;
    arena->cursor += taken;
    arena->left -= taken;
    return arena->cursor - size;
}

static void *allocate(Arena *arena, size_t count, size_t size, size_t alignment) {
    size_t bytes = 0;
    void *memory =
        __builtin_mul_overflow(count, size, &bytes) ? NULL : try_allocate(arena, bytes, alignment);
    if (!memory)
        fail_no_memory();
    return memory;
}

void *arena_try_allocate(Arena *arena, size_t size) {
    return try_allocate(arena, size, alignof(max_align_t));
}

void *arena_array(Arena *arena, size_t count, size_t size) {
    return memset(allocate(arena, count, size, alignof(max_align_t)), 0, count * size);
}

void *arena_buffer(Arena *arena, size_t count, size_t size) {
    return allocate(arena, count, size, BUFFER_ALIGNMENT);
}

void arena_defer(Arena *arena, void (*cleanup)(void *), void *resource) {
    Cleanup *entry = arena_try_allocate(arena, sizeof *entry);
    if (!entry) {
        cleanup(resource);
        fail_no_memory();
    }
    *entry = (Cleanup){arena->cleanups, cleanup, resource};
    arena->cleanups = entry;
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size) {
    void *copy = allocate(arena, count, size, alignof(max_align_t));
    return count ? memcpy(copy, items, count * size) : copy;
}

void *arena_grow(Arena *arena, const void *items, size_t *capacity, size_t size) {
    size_t grown = *capacity ? 2 * *capacity : 4;
    void *larger = allocate(arena, grown, size, alignof(max_align_t));
    if (*capacity)
        memcpy(larger, items, *capacity * size);
    *capacity = grown;
    return larger;
}

char *arena_string(Arena *arena, const char *text, size_t length) {
    char *copy = arena_array(arena, length + 1, 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate(arena, size, 1, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}
