// Finding, in a trace, the node that breaks a model.
#pragma once

#include "check/trace.h"

// The gravest first.
typedef enum { FAULT_CONSTANT, FAULT_OVERFLOW, FAULT_FLUSH, FAULT_DRIFT } FaultKind;

// The values are the mixed model's.
typedef struct {
    FaultKind kind;
    const Value *value;   // null if no tensor is at fault
    const Value *symptom; // the first that is over the tolerance on the way to an output
    const Value *origin;  // of a drift that is amplified: the tensor whose rounding it was
    double input_error;   // of the symptom's worst input
} Fault;

Fault find_fault(const Trace *trace, DType half, double tolerance);

// The original's node to name for a value: its producer's or, for what a converter added, that of
// the first node that reads it. Null if there is none.
const Node *node_to_name(const Trace *trace, const Value *value);

void put_fault(Arena *arena, json_t *object, const Trace *trace, const Fault *fault);

// Converts the original as the mixed model was, node for node, and searches from there. Adds
// "mend": the nodes that have to be fp32, the flag that says so, and the error with it. That is
// null if the precisions of the nodes do not explain the fault.
void put_fix(json_t *report, const EvalSet *set, const Trace *trace, const Fault *fault,
             DType half);
