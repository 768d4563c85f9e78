// The files that a session's outputs must spare: its model's, and those of its open samples.
#include "base/lock.h"
#include "compile/session.h"
#include "data/claim.h"

typedef struct OpenSamples {
    struct OpenSamples *next;
    ampc_session *session;
    Claims files;
} OpenSamples;

void session_release(ampc_session *session) {
    if (session && atomic_fetch_sub(&session->holders, 1) == 1)
        arena_free(session->arena);
}

static void close_samples(void *resource) {
    const OpenSamples *samples = resource;
    ampc_session *session = samples->session;
    pthread_mutex_lock(session->samples_lock);
    OpenSamples **link = &session->open_samples;
    while (*link != samples)
        link = &(*link)->next;
    *link = samples->next;
    pthread_mutex_unlock(session->samples_lock);
    session_release(session);
}

void session_claim_samples(Arena *arena, const ampc_session *session, const char *path) {
    ampc_session *held = (ampc_session *)session;
    OpenSamples *samples = NEW(arena, OpenSamples);
    *samples = (OpenSamples){.session = held, .files = {arena}};
    data_claim_inputs(&samples->files, "is the input of the run", path, session->declared);
    atomic_fetch_add(&held->holders, 1);
    pthread_mutex_lock(held->samples_lock);
    samples->next = held->open_samples;
    held->open_samples = samples;
    pthread_mutex_unlock(held->samples_lock);
    arena_defer(arena, close_samples, samples);
}

void session_check_outputs(const ampc_session *session, const char *path) {
    Arena *scratch = scratch_arena();
    Arena *held = lock_hold(session->samples_lock);
    data_claim_outputs(&(Claims){scratch, session->files}, "the outputs", path, session->declared);
    for (const OpenSamples *samples = session->open_samples; samples; samples = samples->next)
        data_claim_outputs(&(Claims){scratch, &samples->files}, "the outputs", path,
                           session->declared);
    arena_free(held);
    arena_free(scratch);
}
