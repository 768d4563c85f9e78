// The rule that fixes a mixed model.
#pragma once

#include "check/fault.h"

// Converts the original as the mixed model was, node for node, and searches from there. Adds
// "mend": the nodes that have to be fp32, the flag that says so, and the error with it. That is
// null if the precisions of the nodes do not explain the fault.
void put_fix(json_t *report, const EvalSet *set, const Trace *trace, const Fault *fault, DType half,
             double tolerance);
