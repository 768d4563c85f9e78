// Building and comparing strings.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/arena.h"

static inline bool same(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

// A growing string: start from text_new(), read `chars` at any time.
typedef struct {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

Text text_new(Arena *arena);
void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
char *text_extend(Text *text, size_t added); // returns the new part, for the caller to fill

// Finds what a misspelt name probably meant: set `wanted`, offer the candidates, read `best`.
typedef struct {
    const char *wanted, *best;
    size_t distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *candidate);

// Whether the name holds any of the words, which spaces part, in either letter case.
bool mentions(const char *name, const char *words);

// Whether the name is the pattern itself or matches it as a shell glob. Names may hold brackets.
bool glob_matches(const char *pattern, const char *name);

// `to`, with its '*' replaced by what that of `from` stands for in the name. Each has one or none.
// Null if the name does not fit.
const char *name_rewritten(Arena *arena, const char *name, const char *from, const char *to);

// The length of the UTF-8 character that the text starts with, or 0 if it is malformed.
size_t utf8_decode(const char *text, uint32_t *character);
// Whether a terminal would act on it: a control code, or one that reorders or breaks the line.
bool character_is_command(uint32_t character);
// Puts '?' for those and for malformed bytes, so that the text is one line of valid UTF-8.
void make_printable(char *text);
