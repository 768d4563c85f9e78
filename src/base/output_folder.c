#include "base/output_folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file_tree.h"
#include "base/output_file.h"
#include "base/path.h"

static void require_replaceable(Arena *arena, const char *path, const struct stat *old) {
    if (!S_ISDIR(old->st_mode))
        fail_as(STATUS_USAGE, "cannot write the folder %s: there is a file of that name", path);
    struct stat parent;
    // The caller would be left in a folder that is gone.
    bool is_current = paths_are_one_file(path, ".");
    if (is_current ||
        (stat(arena_format(arena, "%s/..", path), &parent) == 0 && parent.st_dev != old->st_dev))
        fail_as(STATUS_USAGE,
                "cannot write %s: it is %s, which cannot be replaced as a whole; name a new folder "
                "inside it",
                path, is_current ? "the current folder" : "a mount point");
    if (access(path, W_OK) != 0)
        fail_errno("cannot write %s", path);
}

const char *output_folder_target(Arena *arena, const char *path) {
    const char *bare = path_without_slash(arena, path);
    struct stat old;
    if (stat(bare, &old) == 0) {
        require_replaceable(arena, bare, &old);
        const char *real = path_real(arena, bare);
        if (real)
            return real;
    }
    if (errno != ENOENT || !*bare)
        fail_errno("cannot write %s", path);
    return path_absolute(arena, path_without_slash(arena, output_path_target(arena, bare)));
}

static void discard(void *resource) {
    const OutputFolder *folder = resource;
    if (folder->hidden)
        file_tree_remove(folder->hidden);
}

OutputFolder *output_folder_open(Arena *arena, const char *path, mode_t mode) {
    OutputFolder *folder = NEW(arena, OutputFolder);
    folder->path = path_without_slash(arena, path);
    folder->target = output_folder_target(arena, path);
    arena_defer(arena, discard, folder);
    // Nobody else may enter this one, so the draft can have its final mode from the start.
    folder->hidden =
        mkdtemp(arena_format(arena, "%s.ampc-XXXXXX", path_folder(arena, folder->target)));
    if (!folder->hidden)
        fail_errno("cannot write %s", folder->path);
    folder->draft = arena_format(arena, "%s/new", folder->hidden);
    folder->aside = arena_format(arena, "%s/old", folder->hidden);
    if (mkdir(folder->draft, mode | S_IRWXU) != 0)
        fail_errno("cannot write %s", folder->path);
    struct stat old;
    if (stat(folder->target, &old) == 0) {
        bool keeps_group = chown(folder->draft, (uid_t)-1, old.st_gid) == 0;
        chmod(folder->draft, old.st_mode & (keeps_group ? 07777 : 0707));
        (void)!chown(folder->draft, old.st_uid, (gid_t)-1);
    }
    return folder;
}

// Only an empty folder can be renamed over, so the old one leaves first.
void output_folder_commit(OutputFolder *folder) {
    bool had_old = rename(folder->target, folder->aside) == 0;
    if (!had_old && errno != ENOENT)
        fail_errno("cannot replace %s", folder->path);
    if (rename(folder->draft, folder->target) == 0)
        return;
    int cause = errno;
    if (had_old && rename(folder->aside, folder->target) != 0) {
        folder->hidden = NULL;
        fail_errno("cannot write %s, whose old files are now in %s", folder->path, folder->aside);
    }
    errno = cause;
    fail_errno("cannot write %s", folder->path);
}
