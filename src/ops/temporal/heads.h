// A tensor that holds one vector for each sample, head and position. Its shape is
// [batch, heads, length, size] or, with the heads side by side, [batch, length, heads * size].
#pragma once

#include "ops/layers/expect.h"

typedef struct {
    float *data;
    int64_t batch, heads, length, size;
    int64_t head_stride, position_stride;
} Heads;

// The attribute gives the number of heads where the shape does not.
static inline Heads heads_of(const char *name, const Tensor *tensor, const Node *node,
                             const char *attribute) {
    const int64_t *dims = tensor->shape.dims;
    if (tensor->shape.rank == 4)
        return (Heads){tensor->data, dims[0],           dims[1], dims[2],
                       dims[3],      dims[2] * dims[3], dims[3]};
    if (tensor->shape.rank != 3)
        fail("%s must have 3 or 4 dimensions, not the shape %s", name,
             shape_text(&tensor->shape).chars);
    int64_t heads = positive_attribute(node, attribute), size = dims[2] / heads;
    if (dims[2] % heads != 0)
        fail("the %" PRId64 " features of %s do not divide into %" PRId64 " heads", dims[2], name,
             heads);
    return (Heads){tensor->data, dims[0], heads, dims[1], size, size, dims[2]};
}

static inline int64_t head_offset(const Heads *heads, int64_t sample, int64_t head,
                                  int64_t position) {
    return sample * heads->heads * heads->length * heads->size + head * heads->head_stride +
           position * heads->position_stride;
}

static inline float *head_vector(const Heads *heads, int64_t sample, int64_t head,
                                 int64_t position) {
    return heads->data + head_offset(heads, sample, head, position);
}
