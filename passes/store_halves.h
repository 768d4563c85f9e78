// The steps that pass_lower_types() takes before and after widening, for HALVES_STORED.
#pragma once

#include "passes/passes.h"

void move_casts(Model *model);
void absorb_casts(Model *model);
