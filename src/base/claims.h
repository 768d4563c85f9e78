// The files that a job reads and writes. Claiming each of them is the one check that no output is
// an input or another output, however it is spelled or linked, and whether or not it exists yet.
#pragma once

#include <stdbool.h>

#include "base/map.h"

// An output may take the place of a file of its own role, unless that is ROLE_OTHER.
typedef enum {
    ROLE_OTHER,
    ROLE_MODEL,
    ROLE_WEIGHTS,
    ROLE_CHECKPOINT,
    ROLE_LOG,
    ROLE_ADAPTERS
} Role;

// Start with the arena and, if there are any, the claims that these add to.
typedef struct Claims {
    Arena *arena;
    const struct Claims *outer; // which are only read, so threads may share them
    VEC(const struct Claim *) list;
    Map by_key;
} Claims;

// Each fails if the file is claimed already, and one of the two claims is an output's. A null path
// claims nothing, and nor does a folder, a terminal or /dev/null.

// `clause` says what the file is, after "which": "is the input model".
void claim_input(Claims *claims, Role role, const char *clause, const char *path);
// `name` is such as "--log" or "the plan". Returns whether a claimed file will be gone, and not
// just one of its other names.
bool claim_output(Claims *claims, Role role, const char *name, const char *path);
// Copies those of `more`, with its outer ones.
void claims_add(Claims *claims, const Claims *more);
