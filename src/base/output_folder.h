// Writing a folder so that it appears whole or not at all.
#pragma once

#include <sys/types.h>

#include "base/arena.h"

// The real path of the folder that writing to `path` replaces or creates. Fails if that is no
// folder, or one that cannot be replaced.
const char *output_folder_target(Arena *arena, const char *path);

typedef struct {
    const char *path; // for messages
    const char *target;
    const char *draft; // the folder to fill
    const char *hidden, *aside;
} OutputFolder;

// The draft is in a hidden folder beside the target, which is removed with the arena. It takes the
// old folder's mode, owner and group as far as it may, and otherwise `mode` under the umask.
OutputFolder *output_folder_open(Arena *arena, const char *path, mode_t mode);
// Puts the draft in the target's place. All that the old folder held is then removed.
void output_folder_commit(OutputFolder *folder);
