// What the files of the raise_opset pass share.
#pragma once

#include "ir/attribute.h"
#include "ir/edit.h"

typedef struct {
    int64_t target;
    const int *ranks; // of the model's original values, by id; negative if unknown
    uint32_t ranked_values;
} Raise;

// Rewrites a node of the previous opset, in place, for the opset that changed its operator. The
// nodes that it adds are of that opset. The node's schema is still the one that it was read with.
typedef void Adapter(Node *node);
// One that also needs the target, or ranks.
typedef void InformedAdapter(const Raise *raise, Node *node);

// ---- adapters.c, resize.c, scan.c

// Does nothing if `version` of the operator takes every node of the one before, and means the same.
void adapt_node(const Raise *raise, Node *node, int64_t version);
Adapter upsample_9, upsample_10, resize_11, resize_13, scan_9;

// ---- ranks.c

// The ranks that declarations and operators prove.
const int *find_ranks(Arena *arena, const Model *model);

// ---- rewrite.c

_Noreturn void fail_to_express(const Node *node, const char *what);

// What the value holds, unless it is null, computed or an input's default.
const Literal *fixed_literal(const Value *value);
// A Constant node in front of `user`, named after its result and the role.
Value *constant_before(Node *user, const char *role, DType dtype, size_t rank, size_t count,
                       const void *elements);
// The same for a number that must have the type of the node's first input.
Value *scalar_before(const Raise *raise, Node *user, const char *role, float number);
// Replaces or omits an input, and removes a constant that this leaves unused.
void replace_input(Node *node, size_t i, Value *value);

// A new node in front of `user`. Its result has the type of `first`; `second` may be null.
Node *insert_before(Node *user, const char *op_type, const char *role, Value *first, Value *second);
// Makes the node give `dtype` at output `i`, and casts that back to the type of `like`.
void cast_output_back(const Raise *raise, Node *node, size_t i, DType dtype, Value *like);
// Reshapes the node's first output to the shape that its first input has now.
void restore_shape_after(const Raise *raise, Node *node);
