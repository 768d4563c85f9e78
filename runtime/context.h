// An execution context: what one run needs to itself. It is used again and again, and keeps each
// graph laid out for the plan that it last followed, so a run with the same shapes has nothing to
// prepare.
#pragma once

#include "runtime/executor.h"
#include "runtime/plan.h"

// What the contexts of an executor share.
typedef struct {
    Program program;
    Constants *constants;
    Kernels *kernels;
    Recycler *buffers;
    Cache *plans; // a shelf for each graph
    Purpose purpose;
} Shared;

typedef struct {
    Arena *arena;
    char *data;
    size_t size;
    unsigned slack_runs; // in a row, that needed little of it
} Workspace;

// A graph within a context.
typedef struct {
    CacheEntry *plan; // held
    bool is_laid_out; // the frame has the plan's tensors
    Workspace workspace;
} Stage;

typedef struct Context {
    Arena *arena;
    const Shared *shared;
    Frame frame;
    Stage *stages; // by graph id
    CacheKey plan_key;
    struct Context *next_idle;

    // Of the current run.
    RunOptions options;
    double profiled_seconds;
} Context;

Context *context_new(Arena *arena, const Shared *shared);

// Finds the plan for the graph's arguments, which are in the frame, and lays the graph out for it.
// `charged` receives what the budget has paid for the workspace.
const RunPlan *context_enter(Context *context, const Graph *graph, size_t *charged);
// Forgets what a failed run has left.
void context_recover(Context *context);
// Frees the workspaces, between runs.
void context_trim(Context *context);

// Runs a graph with the context's options.
void context_run(Context *context, Heap *heap, const Graph *graph, const Tensor *inputs,
                 Tensor *outputs);
