// Converting to an error budget.
#pragma once

#include "compile/convert.h"
#include "measure/eval_set.h"

// Meets the tolerance on the options' data, or fails with STATUS_INACCURATE.
Measurer calibrate;

// Its first step, for the constrained plan of the set's reference. It rescales the products that
// half cannot hold, and keeps in fp32 what it still cannot. Returns the plan to go on with.
Plan *fit_ranges(Plan *plan, const EvalSet *set);
// Its second, with no sample held out. Returns the error that is left.
double settle_within(Plan *plan, const EvalSet *set);
