// What the public functions of the runtime share.
#pragma once

#include "api/api.h"
#include "data/data.h"
#include "runtime/executor.h"

struct ampc_session {
    Arena *arena;
    ampc_options options; // threads and notes alone
    const char *path;
    const Graph *declared; // the graph as the caller knows it
    const Model *prepared;
    Executor *executor;
    ampc_port *inputs, *outputs; // of the prepared graph
    bool *is_noted;              // by input: its conversion has been told
    bool has_noted_sizes;
    NodeProfile *profile;
};

struct ampc_tensors {
    Arena *arena;
    NamedTensors tensors;
    ampc_tensor *items; // the same for the caller
};

// Detaches the arena, which holds the tensors' data, into a list for the caller.
ampc_tensors *tensors_for_caller(Arena *arena, NamedTensors tensors);
// Checks that the description is sound, and borrows its data.
Tensor tensor_from_caller(Arena *arena, const ampc_tensor *given);

typedef struct {
    const Tensor *tensors; // one for each input of the prepared graph
    // Says where one name stands for two sizes; null if nowhere. Exporters reuse names loosely, so
    // this is no error by itself, but is the likely cause of one.
    const char *disagreement;
} BoundInputs;

// Checks the caller's inputs against the model.
BoundInputs bind_inputs(Arena *arena, ampc_session *session, const ampc_tensor *given,
                        size_t count);

// What a call on the session enters with. Accepts null.
static inline const ampc_options *session_options(const ampc_session *session) {
    return session ? &session->options : NULL;
}
