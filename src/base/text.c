#include "base/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

Text text_new(Arena *arena) {
    enum { FIRST_CAPACITY = 64 };
    return (Text){arena, NEW_ARRAY(arena, char, FIRST_CAPACITY), 0, FIRST_CAPACITY};
}

char *text_extend(Text *text, size_t added) {
    while (text->length + added >= text->capacity)
        text->chars = arena_grow(text->arena, text->chars, &text->capacity, 1);
    text->length += added;
    text->chars[text->length] = '\0';
    return text->chars + text->length - added;
}

void text_add(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t added = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = text_extend(text, added);
    va_start(arguments, format);
    vsnprintf(end, added + 1, format, arguments);
    va_end(arguments);
}

// Levenshtein distance over the names' beginnings, ignoring case.
static size_t edit_distance(const char *a, const char *b) {
    enum { COMPARED = 255 };
    size_t rows = strnlen(a, COMPARED), columns = strnlen(b, COMPARED);
    size_t cost[COMPARED + 1];
    for (size_t j = 0; j <= columns; j++)
        cost[j] = j;
    for (size_t i = 0; i < rows; i++) {
        size_t diagonal = cost[0]++;
        for (size_t j = 0; j < columns; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t best = MIN(diagonal + differ, MIN(cost[j], cost[j + 1]) + 1);
            diagonal = cost[j + 1];
            cost[j + 1] = best;
        }
    }
    return cost[columns];
}

void nearest_offer(Nearest *nearest, const char *candidate) {
    if (!*candidate)
        return;
    size_t distance = edit_distance(nearest->wanted, candidate);
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

bool mentions(const char *name, const char *words) {
    for (size_t length = 0; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        for (const char *rest = name; *rest; rest++)
            if (strncasecmp(rest, words, length) == 0)
                return true;
    }
    return false;
}

const char *name_rewritten(Arena *arena, const char *name, const char *from, const char *to) {
    const char *star = strchr(from, '*'), *place = strchr(to, '*');
    if (!star || !place)
        return same(name, from) ? to : NULL;
    size_t before = (size_t)(star - from), after = strlen(star + 1), length = strlen(name);
    if (length < before + after || strncmp(name, from, before) != 0 ||
        !same(name + length - after, star + 1))
        return NULL;
    return arena_format(arena, "%.*s%.*s%s", (int)(place - to), to, (int)(length - before - after),
                        name + before, place + 1);
}

bool glob_matches(const char *pattern, const char *name) {
    return same(pattern, name) || fnmatch(pattern, name, 0) == 0;
}

size_t utf8_decode(const char *text, uint32_t *character) {
    static const uint32_t SMALLEST[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : 2 + (bytes[0] >= 0xe0);
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    *character &= 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = *character >= 0xd800 && *character < 0xe000;
    return *character < SMALLEST[length] || *character > 0x10ffff || is_surrogate ? 0 : length;
}

bool character_is_command(uint32_t character) {
    return character < ' ' || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void make_printable(char *text) {
    char *to = text;
    while (*text) {
        uint32_t character = 0;
        size_t length = utf8_decode(text, &character);
        if (length == 0 || character_is_command(character))
            *to++ = '?';
        else
            to = (char *)memmove(to, text, length) + length;
        text += MAX(length, 1);
    }
    *to = '\0';
}
