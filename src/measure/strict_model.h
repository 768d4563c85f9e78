// A model that is prepared to be measured: it rounds every half tensor, runs every node as it is
// written, and gives the same numbers each time, random ones too, whatever the threads.
#pragma once

#include "compile/tensors.h"
#include "runtime/executor.h"

// A run that passes one fails.
typedef struct {
    uint64_t nodes, work;
    bool is_passed;
} RunLimits;

typedef struct {
    const Model *source;
    const Model *prepared; // has the source's ids where it kept a node or a value
    Executor *executor;
    Map outputs;       // the source's declarations
    RunLimits *limits; // may be null
} StrictModel;

// The source has no function calls. For the ids to agree it must be a clone without later edits,
// since a clone's clone is numbered as the clone is.
StrictModel strict_model_new(Arena *arena, const Model *source);

typedef struct {
    Tensor *inputs;      // as they were fed, by input of the prepared graph
    Tensor *outputs;     // null if the run failed
    const char *failure; // why
    uint64_t nodes_run;
    uint64_t work; // the elements that they wrote, with their other costs counted as elements
} Outcome;

// A watcher that calls both. Either may be null.
Watcher watchers_in_turn(Arena *arena, const Watcher *first, const Watcher *second);

// Feeds the inputs by name, rounding them if the model takes half. The watcher may be null.
Outcome strict_model_run(Arena *arena, const StrictModel *strict, NamedTensors inputs,
                         const Watcher *watcher);
// The same for a model that rounding may have broken: a bad index or shape is an outcome, and so is
// a loop that goes on far longer than in the reference.
Outcome strict_model_try(Arena *arena, const StrictModel *strict, NamedTensors inputs,
                         const Watcher *watcher, const Outcome *reference);
