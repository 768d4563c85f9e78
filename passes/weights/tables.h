// Telling a table that a formula made, such as a blur, a Fourier basis, a schedule or a grid of
// positions, from a weight that was learned.
#pragma once

#include "ir/ir.h"

enum { FEWEST_LEARNED = 16 };

// Whether the elements are too regular to have been learned, or too few to tell.
bool table_is_fixed(const Literal *literal);
bool table_has_one_sign(const Literal *literal);
// Of dense fp32 or halves. It is -1 if there are both signs.
int64_t table_nonzeros_of_one_sign(const Literal *literal);
