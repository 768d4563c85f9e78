// The arrays of a data set that nothing reads, which one note tells of.
#pragma once

#include "base/map.h"
#include "data/folder.h"

typedef struct {
    Names names; // each once
    Map seen;
} Unread; // zeroed means none

// Copies the names that are new.
void unread_add(Arena *arena, Unread *unread, Names names);
// "the array 'a' is not used"
const char *unread_text(Arena *arena, const Unread *unread);

// "'a', 'b' and 3 more", or "none".
const char *names_text(Arena *arena, Names names);
