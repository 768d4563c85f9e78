// Runs a model. An executor is used by one thread at a time, and stays usable after a failure.
#pragma once

#include "ops/op.h"

typedef struct Executor Executor;

// The model must be at the newest opset, folded and widened, and must outlive the executor. Fails
// if the runtime lacks something that the model needs.
Executor *executor_new(Arena *arena, const Model *model);

// Sees every node of a run, in subgraphs too, right after it has run. It may fail(), which ends the
// run. `tensors` is indexed by value id, and holds the node's outputs and its inputs, of which
// constants may lack their data.
typedef struct {
    void (*after_node)(void *context, const Node *node, const Tensor *tensors);
    void *context;
} Watcher;

// Takes a tensor of the declared type for each input of the graph. The outputs are held in `heap`.
// The watcher may be null.
void executor_run(Executor *executor, Heap *heap, const Tensor *inputs, Tensor *outputs,
                  const Watcher *watcher);

typedef struct {
    uint64_t calls;
    double seconds; // without those of the nodes in its subgraphs
    char kernel[64];
} NodeProfile;

// Adds to a profile, indexed by node id, in every run from now on. Null stops that.
void executor_set_profile(Executor *executor, NodeProfile *profile);
