// The passes that prepare a model. Each file opens with what its pass needs and what it leaves.
#pragma once

#include "ops/op.h"

// Replaces every call of a local function with its body, and returns how many there were.
size_t pass_inline(Model *model);

// Finds each node's schema and definition and each value's type, and rejects an invalid model.
void pass_infer(Model *model);

// Rewrites the model for a newer opset of the standard domain, with the same results.
void pass_raise_opset(Model *model, int64_t opset);

// Drops the shapes in value_info if they contradict the graph, and returns whether it did.
bool pass_drop_stale_shapes(Model *model);

// ---- For the runtime, in this order: freeze, raise, fold, widen, fold, fuse.

// Makes constants of the inputs that are only weights listed as inputs.
void pass_freeze_defaults(Model *model);

// Computes what depends on constants alone, and removes dead code.
void pass_fold(Model *model);
// The same for what only rearranges or converts a constant, so that all arithmetic can be watched.
void pass_fold_weights(Model *model);

// Tells at which of a node's inputs a large half constant is to stay half.
typedef InputSet HalfWeights(const Node *node);
// Casts half tensors to fp32 for the kernels that need it. If `strict`, no rounding is skipped.
void pass_widen(Model *model, bool strict, HalfWeights *half_weights);

// Joins nodes that run faster as one, and packs their weights.
void pass_fuse(Model *model);

void pass_remove_dead_code(Model *model);
