// What a folder of models holds, and what becomes of each thing in it.
#pragma once

#include "base/file_tree.h"
#include "compile/model.h"

typedef enum {
    MEMBER_FOLDER,
    MEMBER_MODEL,
    MEMBER_WEIGHTS, // a model's old data file, which the result has no use for
    MEMBER_COPY,
    MEMBER_LINK, // it leads out of the folder, and so stays a link
    MEMBER_LEFT_OUT,
} MemberKind;

typedef struct {
    MemberKind kind;
    const char *name; // from the folder's root
    const char *path, *real_path;
    mode_t mode;
    const char *why_left_out;
    // These are for a model alone.
    const ampc_model *model;
    const char *data_name; // of the data file that its result may have, from the folder's root
    ampc_options options;  // what applies to it of the folder's options
} Member;

typedef struct {
    Arena *arena;
    const char *path;
    VEC(Member) members; // each folder before its contents
    VEC(Member *) models;
} Contents;

#define FOR_MEMBERS(member, contents)                                                              \
    for (Member *member = (contents)->members.items;                                               \
         member < (contents)->members.items + (contents)->members.count; member++)

// Loads every model. `target` is the real path of the output, which is passed over if it lies
// inside. Fails if there is no model, or if replacing the target would take away an input.
Contents contents_read(Arena *arena, const char *path, const char *target);

// Fails unless all that the old output folder holds is something that the result brings again.
void require_nothing_lost(const Contents *contents, const char *output, const char *target);
