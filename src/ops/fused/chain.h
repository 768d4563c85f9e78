// FusedElementwise: a chain of elementwise operators that makes its result a row at a time, so that
// the tensors between them never leave the first cache.
#pragma once

#include "ops/elementwise/formula.h"

enum { MOST_LINKS = 12, LINK_OPERANDS = 3, NO_OPERAND = -1 };

typedef struct {
    const Node *node; // has a formula, and gives its attributes. It need not be in a graph
    size_t count;
    // Below MAX_OPERANDS an input of the chain, and from there on an earlier link's result.
    int operands[LINK_OPERANDS];
} Link;

// The definition of a node that runs these links, and gives the last one's result.
const OpDef *chain_new(Arena *arena, const Link *links, int count);
