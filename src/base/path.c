#include "base/path.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

const char *path_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_folder(Arena *arena, const char *path) {
    return arena_string(arena, path, (size_t)(path_basename(path) - path));
}

char *path_without_slash(Arena *arena, const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return arena_string(arena, path, length);
}

bool path_has_suffix(const char *path, const char *suffix) {
    size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && strcasecmp(path + length - tail, suffix) == 0;
}

bool path_names_a_descriptor(const char *path) {
    return same(path, "/dev/stdin") || same(path, "/dev/stdout") || same(path, "/dev/stderr") ||
           glob_matches("/dev/fd/[0-9]*", path) || glob_matches("/proc/*/fd/[0-9]*", path);
}

const char *path_real(Arena *arena, const char *path) {
    char real[PATH_MAX];
    return realpath(path, real) ? arena_format(arena, "%s", real) : NULL;
}

const char *path_absolute(Arena *arena, const char *path) {
    const char *folder = path_real(arena, arena_format(arena, "%s.", path_folder(arena, path)));
    if (!folder)
        return path;
    return arena_format(arena, "%s/%s", same(folder, "/") ? "" : folder, path_basename(path));
}

const char *path_follow(Arena *arena, const char *path) {
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    if (length <= 0)
        return NULL;
    return arena_format(arena, "%s%.*s", *target == '/' ? "" : path_folder(arena, path),
                        (int)length, target);
}

bool path_lies_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return same(folder, "/") || (strncmp(path, folder, length) == 0 && path[length] == '/');
}

bool paths_are_one_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
