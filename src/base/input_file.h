// Reading a file by mapping it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/path.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

typedef struct {
    const char *path;
    Bytes bytes;
    bool is_mapped; // a pipe cannot be mapped, and is read into memory
} InputFile;

// The bytes stay valid until the arena is freed, even if another file takes the path. Messages
// leave the path to the caller's subject.
const InputFile *input_file_open(Arena *arena, const char *path);

// Takes a range that has been read out of resident memory. It stays readable.
void input_file_evict(const InputFile *file, const void *start, size_t size);
