// The passes that prepare a model. Each file opens with what its pass needs and what it leaves.
#pragma once

#include "ir/ir.h"

// Replaces every call of a local function with its body, and returns how many there were.
size_t pass_inline(Model *model);

// Finds each node's schema and definition and each value's type, and rejects an invalid model.
void pass_infer(Model *model);

// Rewrites the model for a newer opset of the standard domain, with the same results.
void pass_raise_opset(Model *model, int64_t opset);
