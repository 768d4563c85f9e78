// Runs a model. Threads may share an executor, which stays usable after a failure.
#pragma once

#include "ops/op.h"

typedef struct Executor Executor;

typedef enum {
    FOR_INFERENCE,
    // Weights are not packed: a frozen one is read in two directions and from several graphs, which
    // would each want a copy.
    FOR_TRAINING,
    // Results do not depend on the number of threads. So oneDNN, whose sums do, is left out.
    FOR_MEASURING,
} Purpose;

// The model must have come through the pipeline, and must outlive the executor. Fails if the
// runtime lacks something that the model needs.
Executor *executor_new(Arena *arena, const Model *model, Purpose purpose);

// Sees every node of a run, in subgraphs too, right after it has run. It may fail(), which ends the
// run. `tensors` is indexed by value id, and holds the node's outputs and its inputs, of which
// constants may lack their data.
typedef struct {
    void (*after_node)(void *context, const Node *node, const Tensor *tensors);
    void *context;
    void (*before_subgraph)(void *context); // may be null. A loop's body may have no node
} Watcher;

typedef struct {
    uint64_t calls;
    double seconds; // without those of the nodes in its subgraphs
    char kernel[64];
} NodeProfile;

// Memory of the caller's for a dense output. It must overlap no input.
typedef struct {
    void *data; // null for none
    size_t size;
} Destination;

// Each may be left zero.
typedef struct {
    const Watcher *watcher;
    // Runs with one seed draw the same random numbers. Without one, each run draws others.
    uint64_t seed;
    NodeProfile *profile;            // by node id; is added to
    const Destination *destinations; // by output
} RunOptions;

// Takes a tensor of the declared type for each input of the graph. The outputs are held in `heap`,
// but for those with a destination. The options may be null.
void executor_run(Executor *executor, Heap *heap, const Tensor *inputs, Tensor *outputs,
                  const RunOptions *options);

// Frees the memory for tensors that no run is using. Never fails, and needs no trap.
void executor_trim(Executor *executor);
