// A model that is ready to run, for any number of threads at once.
#pragma once

#include <pthread.h>

#include "base/json.h"
#include "compile/convert.h"
#include "compile/inputs.h"
#include "runtime/executor.h"

struct ampc_session {
    Arena *arena;
    ampc_options options; // what concerns its runs, alone
    const char *path;
    const Graph *declared; // the graph as the caller knows it
    const Model *prepared;
    Executor *executor;
    ampc_port *inputs, *outputs; // of the prepared graph
    size_t input_count, output_count;
    Signature signature;
    atomic_bool has_noted_sizes;
    _Atomic(NodeProfile *) profile; // null until it is started
    pthread_mutex_t *profile_lock;
    atomic_size_t holders; // the caller, and each of its open samples
    const Claims *files;   // its model's
    struct OpenSamples *open_samples;
    pthread_mutex_t *samples_lock;
};

// Converts the model first if the options have a policy. The session is the caller's.
ampc_session *session_new(const ampc_model *original, const ampc_options *options,
                          Measurer *measure);
// One around a model that is prepared already, and that outlasts it. It ends with the arena.
ampc_session *session_around(Arena *arena, const char *path, const Graph *declared,
                             const Model *prepared, Executor *executor);
// Ends a reference. Accepts null.
void session_release(ampc_session *session);

// Keeps outputs away from the samples at the path, and holds the session, until the arena ends.
void session_claim_samples(Arena *arena, const ampc_session *session, const char *path);
// Fails if writing the outputs there would replace any of those, or a file of the model's.
void session_check_outputs(const ampc_session *session, const char *path);

typedef struct {
    const ampc_tensor *inputs;
    size_t input_count;
    const ampc_buffer *buffers;
    size_t buffer_count;
    bool guards;
    const Tensor *const *held; // by input, for those that are not given; it and each may be null
} RunRequest;

// The results are held in the arena.
NamedTensors session_run(Arena *arena, ampc_session *session, const RunRequest *request);

// Both hold the profile's lock until the trap ends.
void profile_start(ampc_session *session);
const char *profile_text(Arena *arena, const ampc_session *session);
// Lists each node that ran, with its seconds times the factor under `time_key`.
void put_profile(json_t *list, const Model *model, const NodeProfile *profiles,
                 const char *time_key, double time_factor);
void profile_end_run(ampc_session *session, const NodeProfile *run);

// What a call on the session enters with. Accepts null.
static inline const ampc_options *session_options(const ampc_session *session) {
    return session ? &session->options : NULL;
}
