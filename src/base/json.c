#include "base/json.h"

#include <math.h>

#include "base/text.h"

static void release(void *document) {
    json_decref(document);
}

json_t *json_own(Arena *arena, json_t *document) {
    if (!document)
        fail_no_memory();
    arena_defer(arena, release, document);
    return document;
}

void put_json(json_t *parent, const char *key, json_t *value) {
    if (key ? json_object_set_new(parent, key, value) : json_array_append_new(parent, value))
        fail_no_memory();
}

json_t *put_object(json_t *parent, const char *key) {
    json_t *object = json_object();
    put_json(parent, key, object);
    return object;
}

json_t *put_array(json_t *parent, const char *key) {
    json_t *array = json_array();
    put_json(parent, key, array);
    return array;
}

void put_integer(json_t *parent, const char *key, int64_t number) {
    put_json(parent, key, json_integer(number));
}

void put_real(json_t *parent, const char *key, double number) {
    put_json(parent, key, isfinite(number) ? json_real(number) : json_null());
}

const char *utf8_text(Arena *arena, const char *text) {
    json_t *valid = json_string(text);
    if (valid) {
        json_decref(valid);
        return text;
    }
    Text escaped = text_new(arena);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        text_add(&escaped, *c < 0x80 ? "%c" : "\\x%02x", *c);
    return escaped.chars;
}

void put_text(json_t *parent, const char *key, const char *text) {
    json_t *string = json_string(text);
    put_json(parent, key, string ? string : json_string(utf8_text(scratch_arena(), text)));
}

// Jansson escapes ASCII's control codes alone, but JSON gets printed to terminals too.
static void escape_commands(Text *text, size_t from) {
    const char *at = text->chars + from;
    uint32_t character = 0;
    while (*at && (unsigned char)*at < 0x7f)
        at++;
    if (!*at)
        return;
    const char *rest = arena_format(text->arena, "%s", at);
    text->length = (size_t)(at - text->chars);
    for (size_t length; *rest && (length = utf8_decode(rest, &character)); rest += length)
        if (character_is_command(character))
            text_add(text, "\\u%04x", (unsigned)character);
        else
            memcpy(text_extend(text, length), rest, length);
}

static void add_json(Text *text, const json_t *value) {
    size_t size = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    char *chars = text_extend(text, size);
    if (size == 0 || json_dumpb(value, chars, size, JSON_ENCODE_ANY) != size)
        fail_no_memory();
    escape_commands(text, text->length - size);
}

const char *json_line(Arena *arena, const json_t *value, size_t flags) {
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *chars = NEW_ARRAY(arena, char, size + 1);
    if (size == 0 || json_dumpb(value, chars, size, flags) != size)
        fail_no_memory();
    return chars;
}

const char *json_lines(Arena *arena, json_t *object) {
    Text text = text_new(arena);
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(object, key, member) {
        text_add(&text, "%s\n  \"%s\": ", text.length ? "," : "{", key);
        size_t items = json_array_size(member);
        for (size_t i = 0; i < items; i++) {
            text_add(&text, "%s\n    ", i ? "," : "[");
            add_json(&text, json_array_get(member, i));
        }
        if (items)
            text_add(&text, "\n  ]");
        else
            add_json(&text, member);
    }
    text_add(&text, "\n}\n");
    return text.chars;
}
