#include "base/file_tree.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>

#include "base/budget.h"
#include "base/limits.h"
#include "base/path.h"
#include "base/text.h"

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void close_walk(void *walker) {
    fts_close(walker);
}

static void require_readable(const FTSENT *found) {
    errno = found->fts_errno;
    if (found->fts_info == FTS_DNR || found->fts_info == FTS_NS || found->fts_info == FTS_ERR)
        fail_errno("cannot read %s", found->fts_path);
    if (found->fts_info == FTS_SLNONE)
        fail("%s is a link that leads nowhere", found->fts_path);
    if (found->fts_info == FTS_DC)
        fail("%s leads back to a folder that holds it", found->fts_path);
}

FileTree file_tree_list(Arena *arena, const char *root, TreeWalk walk) {
    Arena *scratch = scratch_arena();
    char *roots[] = {path_without_slash(scratch, root), NULL};
    FTS *walker =
        fts_open(roots, FTS_NOCHDIR | (walk.follows_links ? FTS_LOGICAL : FTS_PHYSICAL), by_name);
    if (!walker)
        fail_errno("cannot read %s", root);
    arena_defer(scratch, close_walk, walker);
    size_t name_start = same(roots[0], "/") ? 1 : strlen(roots[0]) + 1;
    FileTree tree = {0};
    for (FTSENT *found; (found = fts_read(walker));) {
        require_readable(found);
        if (found->fts_level == FTS_ROOTLEVEL || found->fts_info == FTS_DP)
            continue;
        const char *path = arena_format(arena, "%s", found->fts_path);
        TreeEntry entry = {path, path + name_start, *found->fts_statp};
        if (!walk.takes || walk.takes(walk.user, &entry))
            PUSH(arena, tree, entry);
        else
            fts_set(walker, found, FTS_SKIP);
        if (tree.count > MAX_FOLDER_ENTRIES)
            fail("%s holds over %d files and folders", root, MAX_FOLDER_ENTRIES);
        budget_check();
    }
    if (errno)
        fail_errno("cannot read %s", root);
    arena_free(scratch);
    return tree;
}

void file_tree_remove(const char *root) {
    FTS *walker = fts_open((char *[]){(char *)root, NULL}, FTS_NOCHDIR | FTS_PHYSICAL, NULL);
    if (!walker)
        return;
    for (const FTSENT *found; (found = fts_read(walker));)
        if (found->fts_info != FTS_D) // which comes again after its contents
            (void)remove(found->fts_path);
    fts_close(walker);
}
