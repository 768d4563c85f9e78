// Converting to an error budget.
#pragma once

#include "measure/eval_set.h"

// Settles a constrained plan so that the model meets the tolerance on the options' data, or fails
// with STATUS_INACCURATE. The plan's model must be an unedited clone. Returns the summary's
// "accuracy", which belongs to the plan's arena.
json_t *calibrate(Plan *plan, const ampc_options *options);

// The search alone, with no sample held out. Returns the error that is left.
double settle_within(Plan *plan, const EvalSet *set, double tolerance);
