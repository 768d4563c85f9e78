// What one run needs to itself. A lane is used again and again, and keeps each graph laid out for
// the plan that it last followed, so a run with the same shapes has nothing to prepare.
#pragma once

#include "runtime/executor.h"
#include "runtime/plan.h"

// What the lanes of an executor share.
typedef struct {
    Program program;
    Constants *constants;
    Kernels *kernels;
    Recycler *buffers;
    Cache *plans; // a shelf for each graph
} Shared;

typedef struct {
    Arena *arena;
    char *data;
    size_t size;
    unsigned slack_runs; // in a row, that needed little of it
} Workspace;

// A graph within a lane.
typedef struct {
    CacheEntry *plan; // held
    bool is_laid_out; // the frame has the plan's tensors
    Workspace workspace;
} Stage;

typedef struct Lane {
    Arena *arena;
    const Shared *shared;
    Frame frame;
    Stage *stages; // by graph id
    CacheKey plan_key;
    struct Lane *next_idle;

    // Of the current run.
    RunOptions options;
    double profiled_seconds;
} Lane;

Lane *lane_new(Arena *arena, const Shared *shared);

// Finds the plan for the graph's arguments, which are in the frame, and lays the graph out for it.
// `charged` receives what the budget has paid for the workspace.
const RunPlan *lane_enter(Lane *lane, const Graph *graph, size_t *charged);
// Forgets what a failed run has left.
void lane_recover(Lane *lane);

// Runs a graph with the lane's options.
void lane_run(Lane *lane, Heap *heap, const Graph *graph, const Tensor *inputs, Tensor *outputs);
