// A run's inputs: checking the caller's, and making some up.
#pragma once

#include "compile/options.h"
#include "compile/tensors.h"

// What a run's inputs are checked against.
typedef struct {
    const Graph *declared, *prepared;
    const ampc_options *options; // for notes
    atomic_bool *is_noted;       // by input: its conversion has been told
    Wanted wanted;               // its names lead to the prepared graph's declarations
    Map outputs;                 // the declared graph's
} Signature;

Signature signature_new(Arena *arena, const Graph *declared, const Graph *prepared,
                        const ampc_options *options);

typedef struct {
    const Tensor *tensors; // one for each input of the prepared graph
    // Says where one name stands for two sizes; null if nowhere. Exporters reuse names loosely, so
    // this is no error by itself, but is the likely cause of one.
    const char *disagreement;
} BoundInputs;

// Checks the caller's inputs against the model. `held` is as in a RunRequest.
BoundInputs bind_inputs(Arena *arena, const Signature *signature, const ampc_tensor *given,
                        size_t count, const Tensor *const *held);

// The declared shape in words, such as [N, 3].
const char *declared_shape(Arena *arena, const Declaration *declared);

// "x [1, 3], y [4]". A long run of one shape, as a cache has, is told once.
const char *shapes_text(Arena *arena, NamedTensors inputs);

// Makes up the inputs that must be fed, the same each time, and tells their shapes in a note.
NamedTensors synthetic_inputs(Arena *arena, const Graph *graph, const ampc_options *options);
