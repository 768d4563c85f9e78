// Which node and value of the original each one of a mixed model stands for, whoever converted it.
#pragma once

#include "ir/ir.h"

typedef struct {
    const Node **nodes;   // by the mixed model's id; null for what the converter added
    const Value **values; // the same, but a cast's result stands for what its input does
} Matching;

Matching match_models(Arena *arena, const Model *original, const Model *mixed);
