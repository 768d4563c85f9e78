#include "compile/session.h"
#include "api/api.h"
#include "calibrate/calibrate.h"

ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                             ampc_session **session, ampc_error *error) {
    ampc_options preparing = options ? *options : DEFAULT_OPTIONS;
    preparing.allowance = (Allowance){0}; // the limits are for the runs
    ENTER(&preparing);
    REQUIRE(model);
    REQUIRE(session);
    adopt_environment_for_session(&preparing, model);
    preparing.threads = entry.team.wanted;
    *session = session_new(model, &preparing, options_have_data(&preparing) ? calibrate : NULL);
    if (options)
        (*session)->options.allowance = options->allowance;
    return succeeded(&entry);
}

void ampc_session_free(ampc_session *session) {
    session_release(session);
}

void ampc_session_trim(ampc_session *session) {
    if (session)
        executor_trim(session->executor);
}

const ampc_port *ampc_session_input(const ampc_session *session, size_t i) {
    return session && i < session->input_count ? &session->inputs[i] : NULL;
}

const ampc_port *ampc_session_output(const ampc_session *session, size_t i) {
    return session && i < session->output_count ? &session->outputs[i] : NULL;
}

ampc_status ampc_session_run(ampc_session *session, const ampc_tensor *inputs, size_t input_count,
                             ampc_tensors **outputs, ampc_error *error) {
    ENTER(session_options(session));
    REQUIRE(session);
    REQUIRE_LIST(inputs, input_count);
    REQUIRE(outputs);
    Arena *arena = scratch_arena();
    RunRequest request = {inputs, input_count, .guards = entry.options->guard};
    *outputs = tensors_for_caller(arena, session_run(arena, session, &request));
    return succeeded(&entry);
}

ampc_options settings_for_run(const ampc_session *session, const ampc_options *given) {
    ampc_options settings = session ? session->options : (ampc_options){0};
    if (!given)
        return settings;
    settings.is_cancelled = given->is_cancelled;
    if (given->threads)
        settings.threads = given->threads;
    if (given->has_guard)
        settings.guard = given->guard;
    if (given->allowance.seconds > 0)
        settings.allowance.seconds = given->allowance.seconds;
    if (given->allowance.memory)
        settings.allowance.memory = given->allowance.memory;
    if (given->poll.wants_stop)
        settings.poll = given->poll;
    return settings;
}

ampc_status ampc_session_run_with(ampc_session *session, const ampc_tensor *inputs,
                                  size_t input_count, const ampc_buffer *buffers,
                                  size_t buffer_count, const ampc_options *options,
                                  ampc_tensors **outputs, ampc_error *error) {
    const ampc_options settings = settings_for_run(session, options);
    ENTER(&settings);
    REQUIRE(session);
    REQUIRE_LIST(inputs, input_count);
    if (buffer_count > 0)
        REQUIRE(buffers);
    else
        REQUIRE(outputs);
    Arena *arena = scratch_arena();
    RunRequest request = {inputs, input_count, buffers, buffer_count, settings.guard};
    NamedTensors results = session_run(arena, session, &request);
    if (outputs)
        *outputs = tensors_for_caller(arena, results);
    return succeeded(&entry);
}

ampc_status ampc_session_start_profile(ampc_session *session, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(session);
    profile_start(session);
    return succeeded(&entry);
}

ampc_status ampc_session_profile(const ampc_session *session, char **text, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(session);
    REQUIRE(text);
    *text = text_for_caller(profile_text(scratch_arena(), session));
    return succeeded(&entry);
}
