// Inputs from files or made up, and outputs to files.
#include "api/api.h"
#include "compile/session.h"

struct ampc_samples {
    Arena *arena;
    Samples samples;
};

ampc_status ampc_samples_open(const char *path, const ampc_session *session, ampc_samples **samples,
                              ampc_error *error) {
    ENTER(NULL);
    REQUIRE(path);
    REQUIRE(session);
    REQUIRE(samples);
    Arena *arena = scratch_arena();
    ampc_samples *opened = NEW(arena, ampc_samples);
    *opened = (ampc_samples){
        arena, data_samples(arena, arena_format(arena, "%s", path), session->declared)};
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
    return samples ? samples->samples.count : 0;
}

const char *ampc_samples_member(const ampc_samples *samples, size_t i) {
    const Sample *sample = i < ampc_samples_count(samples) ? &samples->samples.items[i] : NULL;
    return sample && sample->name ? sample->path : NULL;
}

ampc_status ampc_samples_read(const ampc_samples *samples, size_t i, const ampc_session *session,
                              ampc_tensors **inputs, ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(samples);
    REQUIRE(session);
    REQUIRE(inputs);
    if (i >= samples->samples.count)
        fail_as(STATUS_USAGE, "there is no sample %zu among %zu", i, samples->samples.count);
    Arena *arena = scratch_arena();
    const char *path = arena_format(arena, "%s", samples->samples.items[i].path);
    *inputs = tensors_for_caller(arena, data_read(arena, path, session->declared));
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
