#include "base/claims.h"

#include <sys/stat.h>

#include "base/output_file.h"
#include "base/path.h"
#include "base/text.h"

typedef struct Claim {
    Role role;
    bool is_output;
    const char *words; // its name, or its clause
    const char *path;  // as it was given
    const char *place; // absolute, and at the end of its links
    bool existed;
} Claim;

// The same for all of a file's names. One that is absent is known by its folder and its name. Null
// for what any number of writers may share.
static const char *identity(Arena *arena, const char *place) {
    struct stat status;
    const char *name = "";
    if (stat(place, &status) == 0) {
        if (S_ISDIR(status.st_mode) || S_ISCHR(status.st_mode))
            return NULL;
    } else if (stat(path_folder(arena, place), &status) == 0) {
        name = path_basename(place);
    } else {
        return place;
    }
    return arena_format(arena, "%jx:%jx/%s", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino,
                        name);
}

static bool exists(const char *id) {
    return path_has_suffix(id, "/");
}

// Claims outlast files, whose numbers are then used again. So a key only leads to a candidate.
static const Claim *find(Arena *scratch, const Claims *claims, const char *key, const char *id) {
    const Claim *claim = map_get(&claims->by_key, key);
    const char *its = claim ? identity(scratch, claim->place) : NULL;
    bool is_deleted = its && !claim->is_output && claim->existed && !exists(its);
    return its && !is_deleted && same(its, id) ? claim : NULL;
}

static void check_pair(const Claim *old, const Claim *new) {
    if ((!old->is_output && !new->is_output) || (old->role == new->role && old->role != ROLE_OTHER))
        return;
    if (old->is_output && new->is_output)
        fail_as(STATUS_USAGE, "%s and %s name the same file, %s", old->words, new->words,
                new->path);
    const Claim *input = old->is_output ? new : old, *output = old->is_output ? old : new;
    bool is_of_model = input->role == ROLE_MODEL || input->role == ROLE_WEIGHTS;
    fail_as(is_of_model ? STATUS_INVALID : STATUS_USAGE, "%s would replace %s, which %s",
            output->words, output->path, input->words);
}

static void remember(Claims *claims, Claim claim, const char *id) {
    Arena *arena = claims->arena;
    claim.words = arena_format(arena, "%s", claim.words);
    claim.path = claim.is_output ? arena_format(arena, "%s", claim.path) : NULL;
    claim.place = arena_format(arena, "%s", claim.place);
    claim.existed = exists(id);
    Claim *kept = arena_copy(arena, &claim, 1, sizeof claim);
    PUSH(arena, claims->list, kept);
    map_put(arena, &claims->by_key, arena_format(arena, "%s", id), kept);
    if (!path_names_a_descriptor(kept->place)) // whose number will serve other files
        map_put(arena, &claims->by_key, kept->place, kept);
}

// Returns whether an earlier claim has the same place.
static bool add_identified(Arena *scratch, Claims *claims, const Claim *claim, const char *id) {
    // By its place, a file is found even if it has been replaced since it was claimed.
    const char *keys[] = {claim->place, id};
    bool shares_place = false, is_new = true;
    const Claims *level = claims;
    do {
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            const Claim *old = find(scratch, level, keys[i], id);
            if (!old)
                continue;
            check_pair(old, claim);
            bool is_there = same(old->place, claim->place);
            shares_place |= is_there;
            // Of two inputs that are one file, the one that nothing may replace must stay.
            is_new &= claim->is_output ? !(is_there && old->is_output) : old->role != ROLE_OTHER;
        }
    } while ((level = level->outer));
    if (is_new)
        remember(claims, *claim, id);
    return shares_place;
}

static bool add(Claims *claims, const Claim *claim) {
    Arena *scratch = scratch_arena();
    const char *id = identity(scratch, claim->place);
    bool shares_place = id && add_identified(scratch, claims, claim, id);
    arena_free(scratch);
    return shares_place;
}

static bool add_path(Claims *claims, Claim claim) {
    if (!claim.path)
        return false;
    Arena *scratch = scratch_arena();
    claim.place = path_absolute(scratch, output_path_target(scratch, claim.path));
    if (claim.is_output && claim.role != ROLE_LOG && path_names_a_descriptor(claim.place))
        claim.role = ROLE_OTHER; // it would be appended to, not replaced
    bool shares_place = add(claims, &claim);
    arena_free(scratch);
    return shares_place;
}

void claim_input(Claims *claims, Role role, const char *clause, const char *path) {
    add_path(claims, (Claim){role, false, clause, path});
}

bool claim_output(Claims *claims, Role role, const char *name, const char *path) {
    return add_path(claims, (Claim){role, true, name, path});
}

void claims_add(Claims *claims, const Claims *more) {
    for (; more; more = more->outer)
        for (size_t i = 0; i < more->list.count; i++)
            add(claims, more->list.items[i]);
}
