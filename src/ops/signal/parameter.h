#pragma once

#include <inttypes.h>

#include "ops/op.h"

static inline const Tensor *single_number(const Tensor *tensor, const char *name) {
    if (tensor_count(tensor) != 1)
        fail("%s must be one number, but has shape %s", name, shape_text(&tensor->shape).chars);
    return tensor;
}

static inline int64_t integer_at_least(int64_t least, const Tensor *tensor, const char *name) {
    int64_t number = tensor_int(single_number(tensor, name), 0);
    if (number < least)
        fail("%s must be at least %" PRId64 ", but is %" PRId64, name, least, number);
    return number;
}
