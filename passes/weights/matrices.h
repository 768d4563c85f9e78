// Finding a matrix that is stored twice, as it is or transposed. It has at most 32 bits an element.
#pragma once

#include "ir/literal.h"

// Tells most matrices apart by a few elements, so that a search stays linear.
const char *matrix_key(Arena *arena, const Literal *matrix, bool is_transposed);
// For two whose keys are equal.
bool matrices_equal(const Literal *table, const Literal *copy, bool is_transposed);
