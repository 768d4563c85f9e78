// Reading a file by mapping it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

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

// The path's folder, with its closing slash; empty for a bare name.
char *path_folder(Arena *arena, const char *path);
const char *path_basename(const char *path);
bool path_has_suffix(const char *path, const char *suffix);
// Whether both exist and are one file.
bool paths_are_one_file(const char *a, const char *b);
// Whether it is such as /dev/stdin or /dev/fd/3, whose folder has nothing to do with the file.
bool path_names_a_descriptor(const char *path);
