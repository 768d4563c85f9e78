#pragma once

#include "ir/ir.h"

// Fails, naming all that is missing at once, unless the runtime can execute the model.
void require_support(const Model *model);
