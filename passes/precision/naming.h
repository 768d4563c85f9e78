// The reverse of matching rules: writing those that name given nodes, for a user to paste.
#pragma once

#include "passes/precision/policy.h"

typedef VEC(const Node *) NodeList;

// Rules such as "node:head*" that match the wanted nodes and none of the others, but for one that
// has the name and the output of a wanted node. A few nodes are named one by one, and many by globs
// where those fit. The text is printable, whatever the names hold.
Patterns rules_naming(Arena *arena, NodeList wanted, NodeList others);

// "--deny 'RULE,RULE'", for a POSIX shell.
const char *deny_flag(Arena *arena, Patterns rules);
// The same for one node among all of its model.
const char *deny_flag_for(Arena *arena, const Node *node);
