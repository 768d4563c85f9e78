// Folders are compared by their real paths, so that a link named like one of them is not one.
#include "base/hub_cache.h"

#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

// Without a closing slash, so the root is empty, and is its own parent.
static const char *parent(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return arena_string(arena, path, slash ? (size_t)(slash - path) : 0);
}

static bool is_named(const char *path, const char *name) {
    return same(path_basename(path), name);
}

static bool holds(Arena *arena, const char *folder, const char *name) {
    return access(arena_format(arena, "%s/%s", folder, name), F_OK) == 0;
}

// Each of these three takes an absolute path, and gives null for a file that lies elsewhere.

static const char *hub_of_shared_blob(Arena *arena, const char *path) {
    const char *store = parent(arena, parent(arena, path));
    bool is_store = is_named(store, "blobs") && holds(arena, store, ".huggingface-shared-blobs");
    return is_store ? parent(arena, store) : NULL;
}

static const char *repository_of_blob(Arena *arena, const char *path) {
    const char *folder = parent(arena, path);
    return is_named(folder, "blobs") ? parent(arena, folder) : NULL;
}

// The innermost, since an archive that was unpacked in a snapshot may bring its own.
static const char *repository_of_snapshot_file(Arena *arena, const char *path) {
    for (const char *folder = parent(arena, path); *folder;) {
        const char *above = parent(arena, folder);
        if (is_named(folder, "snapshots") && glob_matches("*s--*", path_basename(above)))
            return above;
        folder = above;
    }
    return NULL;
}

bool hub_cache_is_blob(Arena *scratch, const char *path) {
    const char *name = path_basename(path);
    if (!*name || name[strspn(name, "0123456789abcdef")])
        return false;
    const char *place = path_absolute(scratch, path);
    const char *repository = repository_of_blob(scratch, place);
    return repository ? holds(scratch, repository, "snapshots")
                      : hub_of_shared_blob(scratch, place) != NULL;
}

static bool repository_has(Arena *arena, const char *repository, const char *blob) {
    const char *owner = repository_of_blob(arena, blob), *hub = hub_of_shared_blob(arena, blob);
    return repository &&
           ((owner && same(owner, repository)) || (hub && same(hub, parent(arena, repository))));
}

bool hub_cache_serves(Arena *scratch, const char *file, const char *blob) {
    for (int links = 0; file && links <= MAX_LINKS; links++) {
        const char *place = path_absolute(scratch, file);
        if (repository_has(scratch, repository_of_blob(scratch, place), blob) ||
            repository_has(scratch, repository_of_snapshot_file(scratch, place), blob))
            return true;
        file = path_follow(scratch, place);
    }
    return false;
}
