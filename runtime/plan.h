// All that follows from the shapes of a graph's arguments. A plan is immutable.
#pragma once

#include "runtime/kernels.h"
#include "runtime/memory_plan.h"
#include "runtime/program.h"

typedef enum {
    STEP_DYNAMIC, // its shapes depend on data, so it is shaped anew in each run
    STEP_SHAPED,  // its shapes, its kernel and its place in the workspace are settled
    STEP_KNOWN,   // its results are too, as those of shape arithmetic are
} StepKind;

typedef struct {
    Tensor tensor;      // has data if the step is known
    const Block *block; // null if it is not in the workspace
} PlannedOutput;

typedef struct {
    StepKind kind;
    bool allocates;         // some output has no place in the workspace
    Choice choice;          // of a shaped step
    PlannedOutput *outputs; // one for each of the step's `writes`
} PlannedStep;

typedef struct {
    int threads;
    Tensor *arguments;  // their kinds and shapes
    PlannedStep *steps; // one for each node
    size_t workspace_size;
} RunPlan;

// Plans for the arguments that the frame holds, and overwrites the graph's other values there.
// It takes what it can from an earlier plan of the graph, which may be null.
const RunPlan *run_plan_new(Arena *arena, const Program *program, const Graph *graph, Frame *frame,
                            Kernels *kernels, const RunPlan *earlier);
