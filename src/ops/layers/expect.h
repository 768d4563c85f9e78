// Checks for shape rules. Each fails with the operand's name, what was expected and what came.
#pragma once

#include <inttypes.h>

#include "ops/op.h"

// An omitted input passes.
static inline void expect_shape(const char *name, const Tensor *tensor, Shape shape) {
    if (tensor && !shape_equal(&tensor->shape, &shape))
        fail("%s must have shape %s, not %s", name, shape_text(&shape).chars,
             shape_text(&tensor->shape).chars);
}

static inline void expect_rank(const char *name, const Tensor *tensor, int rank) {
    if (tensor->shape.rank != rank)
        fail("%s must have %d dimensions, not the shape %s", name, rank,
             shape_text(&tensor->shape).chars);
}

static inline void expect_least_rank(const char *name, const Tensor *tensor, int rank) {
    if (tensor->shape.rank < rank)
        fail("%s must have at least %d dimensions, not the shape %s", name, rank,
             shape_text(&tensor->shape).chars);
}

static inline int64_t positive_attribute(const Node *node, const char *name) {
    int64_t value = attr_required(node, name, ATTR_INT)->ints[0];
    if (value < 1)
        fail("%s must be positive, not %" PRId64, name, value);
    return value;
}

// The p of an Lp norm.
static inline int64_t norm_order(const Node *node) {
    return attr_find(node, "p") ? positive_attribute(node, "p") : 2;
}

// Does nothing for an omitted output.
static inline void set_output_shape(const OpCall *call, size_t i, Shape shape) {
    if (call->out[i])
        call->out[i]->shape = shape;
}
