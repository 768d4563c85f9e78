#pragma once

#include <stdint.h>

// A run with this seed draws one number throughout, so that its results do not depend on where an
// element lies. Dropout then keeps everything.
#define CONSTANT_SEED (UINT64_MAX - 1)

// An attribute of a random node: the id of an earlier one, whose numbers it draws again.
#define DRAWS_AS "__draws_as"
