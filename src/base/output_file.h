// Writing a file so that it appears whole or not at all.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef struct OutputFile OutputFile;

// Writes go to an unnamed or hidden file beside `path`, which is dropped with the arena unless
// it was committed. A device, a pipe or a descriptor such as /dev/stdout is written directly.
OutputFile *output_file_open(Arena *arena, const char *path);
// Writes go to memory with room for them all. Such a file is flushed, and never committed.
OutputFile *output_file_in_memory(Arena *arena, void *memory);
bool output_path_is_direct(const char *path);

// Never fails, so other libraries' callbacks may call it. The first error is kept for flush.
void output_file_write(OutputFile *file, const void *data, size_t size);

// Fails if anything could not be written. Of files that belong together, flush all, then commit.
void output_file_flush(OutputFile *file);
// Flushes, and waits for the disk, so that a power cut after the commit leaves the file whole.
void output_file_sync(OutputFile *file);
// Flushes, and puts the file in the place of whatever was at its path.
void output_file_commit(OutputFile *file);
