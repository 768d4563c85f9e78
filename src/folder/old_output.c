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

// Nothing marks a result. But it has half tensors and is no larger than its original, unless that
// was left as it is. This spares the original when the two folders are swapped.
static bool may_be_result(const ampc_model *old, const Member *member) {
    const double room_for_casts = 1.5;
    double most = room_for_casts * (double)model_file_size(member->model->ir);
    return have_same_bytes(old->path, member->path) ||
           ((model_dtypes(old->ir) & HALVES) && (double)model_file_size(old->ir) < most);
}

// A file that differs may hold the user's edits.
static bool comes_again(const TreeEntry *old, const Member *member) {
    mode_t mode = old->status.st_mode;
    switch (member->kind) {
    case MEMBER_FOLDER:
        return S_ISDIR(mode);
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
    Map written; // members by their names
    Map results; // the real paths of the old models that may be results, and of their data
} Comparison;

static void add_result(Arena *arena, Comparison *comparison, const char *target,
                       const Member *member) {
    const char *path = arena_format(arena, "%s/%s", target, member->name);
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    ampc_model *old = model_load(path);
    model_adopt(arena, old);
    if (!may_be_result(old, member))
        fail_as(STATUS_USAGE,
                "replacing %s would lose its %s, which is no half-precision form of the "
                "input's; move that away, or name a new folder",
                comparison->output, member->name);
    map_put(arena, &comparison->results, path, old);
    for (size_t i = 0; i < old->ir->data_files.count; i++)
        map_put(arena, &comparison->results, old->ir->data_files.items[i]->path, old);
}

static bool require_written(void *user, const TreeEntry *old) {
    const Comparison *comparison = user;
    const Member *member = map_get(&comparison->written, old->name);
    if (!map_get(&comparison->results, old->path) && !(member && comes_again(old, member)))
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
            add_result(scratch, &comparison, target, member);
    FOR_MEMBERS(member, contents)
        if (member->kind != MEMBER_WEIGHTS && member->kind != MEMBER_LEFT_OUT)
            map_put(scratch, &comparison.written, member->name, member);
    file_tree_list(scratch, target, (TreeWalk){false, require_written, &comparison});
    arena_free(scratch);
}
