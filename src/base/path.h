// Taking paths apart, and following their links.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

enum { MAX_LINKS = 40 }; // in a chain, as in Linux

// The path's folder, with its closing slash; empty for a bare name.
char *path_folder(Arena *arena, const char *path);
const char *path_basename(const char *path);
char *path_without_slash(Arena *arena, const char *path); // at its end, unless it is the root
bool path_has_suffix(const char *path, const char *suffix);
// Whether it is such as /dev/stdin or /dev/fd/3, whose folder has nothing to do with the file.
bool path_names_a_descriptor(const char *path);

// Absolute and without links. Null, with errno set, if it leads nowhere.
const char *path_real(Arena *arena, const char *path);
// The same for its folder alone, so the file may be a link, or absent. Without such a folder, the
// path is returned as it is.
const char *path_absolute(Arena *arena, const char *path);
// What a link names, which may be absent or another link. Null if the path is no link.
const char *path_follow(Arena *arena, const char *path);
// Whether the first of two real paths is below the second.
bool path_lies_within(const char *path, const char *folder);
// Whether both exist and are one file.
bool paths_are_one_file(const char *a, const char *b);
