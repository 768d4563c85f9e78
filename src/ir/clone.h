// Copying models and graphs. A copy borrows names, literals and origins, so the original must
// outlive it.
#pragma once

#include "ir/ir.h"

Model *model_clone(Arena *arena, const Model *original);

typedef struct {
    Value **copies; // by the original's id. Values set beforehand are not copied
    // If set, every copied value gets a fresh name that begins so.
    const char *prefix;
} Cloner;

// Copies the nodes of `from` into `into`, after `previous`, and returns the last of them.
Node *clone_nodes(Cloner *cloner, const Graph *from, Graph *into, Node *previous);
// A copy whose graphs are copies too.
Attribute clone_attribute(Cloner *cloner, Attribute attribute, Model *into);
