// Listing and removing a folder with all that is below it.
#pragma once

#include <sys/stat.h>

#include "base/arena.h"

typedef struct {
    const char *path;
    const char *name; // the path from the tree's root
    struct stat status;
} TreeEntry;
typedef VEC(TreeEntry) FileTree;

typedef struct {
    bool follows_links; // one that leads nowhere, or to a folder around it, is then an error
    // Whether to list the entry, and what is inside it. Null lists all.
    bool (*takes)(void *user, const TreeEntry *entry);
    void *user;
} TreeWalk;

// In the order of their names' bytes, each folder before its contents, and without the root.
FileTree file_tree_list(Arena *arena, const char *root, TreeWalk walk);
// Removes what it can, and follows no link. It never fails, so a cleanup may call it.
void file_tree_remove(const char *root);
