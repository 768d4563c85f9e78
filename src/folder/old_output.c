// An output folder that exists is replaced as a whole, so it may hold only an earlier result.
#include <unistd.h>

#include "folder/contents.h"

static Bytes bytes_of(Arena *arena, const char *path) {
    Subject subject;
    subject_open_text(&subject, path);
    Bytes bytes = input_file_open(arena, path)->bytes;
    subject_close(&subject);
    return bytes;
}

static bool have_same_bytes(const char *a, const char *b) {
    Arena *scratch = scratch_arena();
    Bytes first = bytes_of(scratch, a), second = bytes_of(scratch, b);
    bool are_same = first.size == second.size && memcmp(first.data, second.data, first.size) == 0;
    arena_free(scratch);
    return are_same;
}

// A model replaces the one of its name, as it does outside a folder. Any other file that differs
// may hold the user's edits.
static bool comes_again(const TreeEntry *old, const Member *member) {
    mode_t mode = old->status.st_mode;
    switch (member->kind) {
    case MEMBER_FOLDER:
        return S_ISDIR(mode);
    case MEMBER_MODEL:
        return S_ISREG(mode);
    case MEMBER_COPY:
        return S_ISREG(mode) && have_same_bytes(old->path, member->path);
    case MEMBER_LINK:
        return S_ISLNK(mode) && paths_are_one_file(old->path, member->path);
    default:
        return false;
    }
}

typedef struct {
    const char *output;
    Map written; // members by the names of their files
} Comparison;

static bool require_written(void *user, const TreeEntry *old) {
    const Comparison *comparison = user;
    const Member *member = map_get(&comparison->written, old->name);
    if (!member || !comes_again(old, member))
        fail_as(STATUS_USAGE,
                "replacing %s would lose its %s, which %s; move that away, or name a new folder",
                comparison->output, old->name,
                member ? "differs from the input's" : "is no part of the result");
    return true;
}

void require_nothing_lost(const Contents *contents, const char *output, const char *target) {
    if (access(target, F_OK) != 0)
        return;
    Arena *scratch = scratch_arena();
    Comparison comparison = {output};
    FOR_MEMBERS(member, contents)
        if (member->kind == MEMBER_MODEL)
            map_put(scratch, &comparison.written, member->data_name, member);
    FOR_MEMBERS(member, contents)
        if (member->kind != MEMBER_WEIGHTS && member->kind != MEMBER_LEFT_OUT)
            map_put(scratch, &comparison.written, member->name, member);
    file_tree_list(scratch, target, (TreeWalk){false, require_written, &comparison});
    arena_free(scratch);
}
