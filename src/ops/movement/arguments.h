// Checked reading of the axes, sizes and indices that operators take as inputs and attributes.
#pragma once

#include "ir/attribute.h"
#include "ops/tensor.h"

// Distinct axes, counted from the front.
typedef struct {
    int count;
    int items[MAX_RANK];
} AxisList;

// Both give all the axes when the list is absent, and fail on one that is repeated or out of range.
AxisList axis_list_from_input(const Tensor *axes, int rank);
AxisList axis_list_from_attribute(const Node *node, const char *name, int rank);
bool axis_list_has(const AxisList *axes, int axis);

// Each fails with the input's name.
void require_count(const Tensor *tensor, const char *name, int64_t count);
void require_rank(const Tensor *tensor, const char *name, int rank);
void require_least_rank(const Tensor *tensor, const char *name, int rank);
void require_shape(const Tensor *tensor, const char *name, Shape shape);
// The elements as dims, none of them negative.
Shape sizes_from_input(const Tensor *tensor, const char *name);

// A copy of the elements in another type.
void *elements_as(Arena *arena, DType dtype, const Tensor *tensor);

// Arithmetic on dims that fails on overflow.
int64_t dim_sum(int64_t a, int64_t b);
int64_t dim_product(int64_t a, int64_t b);

// For an optional list that counts as omitted when it is empty.
static inline const Tensor *if_not_empty(const Tensor *list) {
    return list && tensor_count(list) > 0 ? list : NULL;
}
