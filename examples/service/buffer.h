// Bytes that grow at their end. Zeroed means empty.
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *bytes; // the owner frees them
    size_t size, capacity;
    bool has_failed; // memory ran out, so some are missing
} Buffer;

static inline bool buffer_add(Buffer *buffer, const void *bytes, size_t size) {
    if (buffer->size + size >= buffer->capacity && !buffer->has_failed) {
        buffer->capacity = 2 * (buffer->size + size) + 1;
        char *grown = realloc(buffer->bytes, buffer->capacity);
        buffer->bytes = grown ? grown : buffer->bytes;
        buffer->has_failed = !grown;
    }
    if (buffer->has_failed)
        return false;
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return true;
}
