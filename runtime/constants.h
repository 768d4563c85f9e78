// The data of a model's constants, each read when it is first needed. So a weight that the backend
// has packed is never resident a second time. Threads may share it.
#pragma once

#include "ir/ir.h"

typedef struct Constants Constants;

Constants *constants_new(Arena *arena, const Model *model);

const void *constant_data(Constants *constants, const Value *value);
