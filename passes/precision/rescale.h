// Rescaling keeps a product in half although its factors or its result do not fit. Each factor is
// multiplied by a power of two, and the result is divided by both in fp32. That changes no bit of
// an fp32 run, but for subnormals.
//
// Needs: a plan whose products have their exponents.
// Leaves: an fp32 model with the same results, and a new plan for it.
#pragma once

#include "passes/precision/precision.h"

enum { LARGEST_RESCALE = 60 }; // of one exponent, so that the power of both is a normal fp32

// Whether the node is linear in each of its first two inputs, but for a bias.
bool can_rescale(const Node *node);
// The constant that the node alone reads at this input, perhaps rearranged; else null. It is scaled
// where it is stored, and any other operand by a Mul.
Value *own_constant(const Node *node, size_t input);

static inline bool is_rescaled(const PlannedNode *planned) {
    return planned->exponents[0] || planned->exponents[1];
}

size_t count_rescaled(const Plan *plan);

// The new plan has only the added nodes decided. Its model is a clone of the draft's with those
// added, so where the draft's model is an unedited clone, the others keep their ids.
Plan *plan_rescaled(const Plan *draft);

// Whether the node is one that rescaling added. Like a Cast, it is not the user's to decide.
static inline bool is_scaling(const PlannedNode *planned) {
    return planned->slots.count && planned->slots.items[0]->cause == CAUSE_RESCALE;
}
