#include "data/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/input_file.h"

#define DIGITS "0123456789"

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

char *path_join(Arena *arena, const char *folder, const char *name) {
    return arena_format(arena, "%s%s%s", folder, path_has_suffix(folder, "/") ? "" : "/", name);
}

// Compares and steps over two runs of digits, of any length.
static int compare_numbers(const char **a, const char **b) {
    const char *left = *a + strspn(*a, "0"), *right = *b + strspn(*b, "0");
    size_t left_length = strspn(left, DIGITS), right_length = strspn(right, DIGITS);
    *a = left + left_length;
    *b = right + right_length;
    if (left_length != right_length)
        return left_length < right_length ? -1 : 1;
    return memcmp(left, right, left_length);
}

static int compare_naturally(const void *first, const void *second) {
    const char *left = *(const char *const *)first, *right = *(const char *const *)second;
    int order = 0;
    for (const char *a = left, *b = right; order == 0 && (*a || *b);)
        if (strspn(a, DIGITS) && strspn(b, DIGITS))
            order = compare_numbers(&a, &b);
        else
            order = (unsigned char)*a++ - (unsigned char)*b++;
    return order ? order : strcmp(left, right);
}

static void close_folder(void *folder) {
    closedir(folder);
}

Names folder_list(Arena *arena, const char *folder) {
    Arena *scratch = scratch_arena();
    DIR *stream = opendir(folder);
    if (!stream)
        fail_errno("cannot list %s", folder);
    arena_defer(scratch, close_folder, stream);
    Names names = {0};
    errno = 0;
    for (const struct dirent *entry; (entry = readdir(stream)); errno = 0)
        if (entry->d_name[0] != '.')
            PUSH(arena, names, arena_format(arena, "%s", entry->d_name));
    if (errno)
        fail_errno("cannot list %s", folder);
    arena_free(scratch);
    if (names.count > 0)
        qsort(names.items, names.count, sizeof *names.items, compare_naturally);
    return names;
}
