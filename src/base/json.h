// Jansson under the library's rules: a document belongs to an arena, and a lack of memory fails.
// Containers join their parent before they are filled, so that a failure leaks nothing.
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/arena.h"

json_t *json_own(Arena *arena, json_t *document);

// Each adds a member to an object or, with a null key, an item to an array.
json_t *put_object(json_t *parent, const char *key);
json_t *put_array(json_t *parent, const char *key);
void put_text(json_t *parent, const char *key, const char *text);
void put_integer(json_t *parent, const char *key, int64_t number);
void put_real(json_t *parent, const char *key, double number); // as null unless it is finite
void put_json(json_t *parent, const char *key, json_t *value); // takes the value

// The text itself if it is UTF-8, as JSON must be; else a copy with its high bytes as \xNN.
const char *utf8_text(Arena *arena, const char *text);

// On one line, by Jansson's flags.
const char *json_line(Arena *arena, const json_t *value, size_t flags);
// An object with one line for each member and each item of its arrays, so that it diffs well.
const char *json_lines(Arena *arena, json_t *object);
