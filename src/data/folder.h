// Listing the folders that hold data.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef VEC(const char *) Names;

bool is_folder(const char *path);
char *path_join(Arena *arena, const char *folder, const char *name);
// In natural order (2 before 10), and without hidden files.
Names folder_list(Arena *arena, const char *folder);
