// Writing a file so that it appears whole or not at all.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

// The file that writing to the path replaces or creates: the end of its chain of links. A link into
// a Hugging Face cache's blobs is itself replaced, since others rely on what they hold.
const char *output_path_target(Arena *arena, const char *path);
// Whether it is a device, a pipe or a descriptor such as /dev/stdout, which is written in place.
bool output_path_is_direct(const char *path);
// Fails as opening would, and leaves no trace.
void output_path_try(const char *path);
// A descriptor that appends to the target in place, and that is closed with the arena.
int output_path_append(Arena *arena, const char *path);

typedef struct OutputFile OutputFile;

// Writes go to an unnamed or hidden file beside the target, which is dropped with the arena unless
// it was committed. It takes the old file's mode and, as far as it may, its owner and group.
OutputFile *output_file_open(Arena *arena, const char *path);
// The same for a file that belongs to another, and takes that one's mode. It never gains a right
// that its own old file withheld.
OutputFile *output_file_open_with(Arena *arena, const char *path, const OutputFile *main);
// Writes go to memory with room for them all. Such a file is flushed, and never committed.
OutputFile *output_file_in_memory(Arena *arena, void *memory);

// Never fails, so other libraries' callbacks may call it. The first error is kept for flush.
void output_file_write(OutputFile *file, const void *data, size_t size);

// Fails if anything could not be written.
void output_file_flush(OutputFile *file);
// Flushes, and ends the writing. Until it is committed, the file holds no descriptor and no buffer.
void output_file_close(OutputFile *file);
// Closes, and puts the file in the place of its target.
void output_file_commit(OutputFile *file);
// Also waits for the disk, so that a power cut leaves the old file or the new, and later the new.
void output_file_commit_durably(OutputFile *file);
// Commits all or none. An old file is never beside a new one, whenever the process ends, and the
// first is never there without the others.
void output_files_commit(OutputFile *const *files, size_t count);
