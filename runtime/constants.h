// The data of a model's constants, each read when it is first needed. So a weight that the backend
// has packed is never resident a second time. Threads may share it.
#pragma once

#include "ir/ir.h"
#include "ops/tensor.h"

typedef struct Constants Constants;

Constants *constants_new(Arena *arena, const Model *model);

// The value's initializer as `dtype`, which is its own type or, for a half one, fp32.
const Tensor *constant_as(Constants *constants, const Value *value, DType dtype);
