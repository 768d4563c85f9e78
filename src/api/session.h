// What the public functions of the runtime share.
#pragma once

#include <pthread.h>

#include "api/api.h"
#include "data/data.h"
#include "runtime/executor.h"

// What a run's inputs are checked against.
typedef struct {
    const Graph *declared, *prepared;
    const ampc_options *options; // for notes
    atomic_bool *is_noted;       // by input: its conversion has been told
} Inlet;

Inlet inlet_new(Arena *arena, const Graph *declared, const Graph *prepared,
                const ampc_options *options);

struct ampc_session {
    Arena *arena;
    ampc_options options; // what concerns a run, alone
    const char *path;
    const Graph *declared; // the graph as the caller knows it
    const Model *prepared;
    Executor *executor;
    ampc_port *inputs, *outputs; // of the prepared graph
    size_t input_count, output_count;
    Inlet inlet;
    atomic_bool has_noted_sizes;
    _Atomic(NodeProfile *) profile; // null until it is started
    pthread_mutex_t *profile_lock;
};

struct ampc_tensors {
    Arena *arena;
    NamedTensors tensors;
    ampc_tensor *items; // the same for the caller
};

// Detaches the arena, which holds the tensors' data, into a list for the caller.
ampc_tensors *tensors_for_caller(Arena *arena, NamedTensors tensors);
// The same tensors as the caller would describe them.
ampc_tensor *tensors_described(Arena *arena, NamedTensors tensors);
// Checks that the description is sound, and borrows its data.
Tensor tensor_from_caller(Arena *arena, const ampc_tensor *given);

typedef struct {
    const Tensor *tensors; // one for each input of the prepared graph
    // Says where one name stands for two sizes; null if nowhere. Exporters reuse names loosely, so
    // this is no error by itself, but is the likely cause of one.
    const char *disagreement;
} BoundInputs;

// Checks the caller's inputs against the model.
BoundInputs bind_inputs(Arena *arena, const Inlet *inlet, const ampc_tensor *given, size_t count);

// Makes up the inputs that must be fed, the same each time, and tells their shapes in a note.
NamedTensors synthetic_inputs(Arena *arena, const Graph *graph, const ampc_options *options);

// Gives the options the policy in AMPC_POLICY, if nothing else has chosen one for the model.
void adopt_environment_policy(ampc_options *options, const ampc_model *model);

// Null unless the session is being profiled.
NodeProfile *profile_begin_run(Arena *arena, const ampc_session *session);
void profile_end_run(ampc_session *session, const NodeProfile *run);

// What a call on the session enters with. Accepts null.
static inline const ampc_options *session_options(const ampc_session *session) {
    return session ? &session->options : NULL;
}
