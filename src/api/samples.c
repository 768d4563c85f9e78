// Inputs from files or made up, and outputs to files.
#include "api/api.h"
#include "compile/sample_set.h"
#include "compile/session.h"

struct ampc_samples {
    Arena *arena;
    SampleSet *set;
};

ampc_status ampc_samples_open(const char *path, const ampc_session *session, ampc_samples **samples,
                              ampc_error *error) {
    ENTER(NULL);
    REQUIRE(path);
    REQUIRE(session);
    REQUIRE(samples);
    Arena *arena = scratch_arena();
    ampc_samples *opened = NEW(arena, ampc_samples);
    *opened =
        (ampc_samples){arena, sample_set_open(arena, &session->signature, session->path, path)};
    session_claim_samples(arena, session, path);
    arena_move(arena, NULL);
    *samples = opened;
    return succeeded(&entry);
}

void ampc_samples_free(ampc_samples *samples) {
    if (samples)
        arena_free(samples->arena);
}

size_t ampc_samples_count(const ampc_samples *samples) {
    return samples ? sample_set_count(samples->set) : 0;
}

const char *ampc_samples_member(const ampc_samples *samples, size_t i) {
    return samples && i < sample_set_count(samples->set) ? sample_set_member(samples->set, i)
                                                         : NULL;
}

static void require_sample(const ampc_samples *samples, size_t i) {
    size_t count = sample_set_count(samples->set);
    if (i >= count)
        fail_as(STATUS_USAGE, "there is no sample %zu among %zu", i, count);
}

ampc_status ampc_samples_read(const ampc_samples *samples, size_t i, const ampc_session *session,
                              ampc_tensors **inputs, ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(samples);
    REQUIRE(session);
    REQUIRE(inputs);
    require_sample(samples, i);
    Arena *arena = scratch_arena();
    *inputs =
        tensors_for_caller(arena, sample_set_read(arena, samples->set, &session->signature, i));
    return succeeded(&entry);
}

ampc_status ampc_samples_run(const ampc_samples *samples, size_t *next, ampc_session *session,
                             const ampc_options *options, ampc_tensors **outputs,
                             ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(samples);
    REQUIRE(next);
    REQUIRE(session);
    REQUIRE(outputs);
    require_sample(samples, *next);
    Arena *arena = scratch_arena();
    size_t position = *next;
    Progress progress = options ? options->progress : (Progress){0};
    *outputs = tensors_for_caller(
        arena, sample_set_run(arena, samples->set, session, &position, progress));
    *next = position;
    return succeeded(&entry);
}

ampc_status ampc_session_save_outputs(const ampc_session *session, const ampc_tensors *outputs,
                                      const char *path, ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(session);
    REQUIRE(outputs);
    REQUIRE(path);
    size_t count = session->declared->results->input_count;
    Tensor *tensors = NEW_ARRAY(scratch_arena(), Tensor, count);
    for (size_t i = 0; i < count; i++) {
        if (outputs->tensors.count != count ||
            !same(outputs->items[i].name, session->outputs[i].name))
            fail_as(STATUS_USAGE, "the tensors are not the outputs of this session");
        tensors[i] = outputs->tensors.items[i].tensor;
    }
    session_check_outputs(session, path);
    data_write(path, session->declared, tensors);
    return succeeded(&entry);
}

ampc_status ampc_session_make_inputs(const ampc_session *session, ampc_tensors **inputs,
                                     ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(session);
    REQUIRE(inputs);
    Subject subject;
    subject_open_text(&subject, session->path);
    Arena *arena = scratch_arena();
    *inputs = tensors_for_caller(
        arena, synthetic_inputs(arena, session->prepared->graph, &session->options));
    return succeeded(&entry);
}
