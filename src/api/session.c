// Preparing a model and running it.
#include "api/session.h"

#include "base/lock.h"
#include "base/parallel.h"
#include "ir/schema.h"
#include "passes/passes.h"
#include "runtime/backend.h"

// The model to run, held until the arena ends.
static const ampc_model *with_policy(Arena *arena, const ampc_model *model,
                                     const ampc_options *options) {
    if (!options->has_policy) {
        model_hold(arena, model);
        return model;
    }
    ampc_model *mixed = NULL;
    ampc_error error;
    if (ampc_model_convert(model, options, &mixed, &error))
        fail_as((Status)error.status, "%s", error.message);
    model_adopt(arena, mixed);
    return mixed;
}

static const Model *prepare(Arena *arena, const ampc_model *source, bool strict) {
    Model *model = model_working_copy(arena, source);
    pass_freeze_defaults(model);
    pass_raise_opset(model, schema_newest_opset(""));
    pass_fold(model);
    pass_widen(model, strict, backend_half_weights);
    pass_fold(model);
    if (!strict)
        pass_fuse(model);
    return model;
}

static ampc_session *session_new(const ampc_model *original, const ampc_options *options) {
    Arena *arena = scratch_arena();
    const ampc_model *model = with_policy(arena, original, options);
    Subject subject;
    subject_open_text(&subject, model->path);
    ampc_session *session = NEW(arena, ampc_session);
    session->arena = arena;
    session->options = (ampc_options){.threads = parallel_threads(),
                                      .guard = options->guard,
                                      .poll = options->poll,
                                      .note = options->note,
                                      .note_user = options->note_user};
    session->path = model->path;
    session->declared = model->ir->graph;
    session->prepared = prepare(arena, model, options->strict);
    session->executor = executor_new(arena, session->prepared);
    const Graph *graph = session->prepared->graph;
    session->inputs = describe_ports(arena, graph->inputs.items, graph->inputs.count);
    session->outputs = describe_ports(arena, graph->outputs, graph->results->input_count);
    for (size_t i = 0; i < graph->results->input_count; i++)
        session->outputs[i].name = session->declared->outputs[i].value->name;
    session->input_count = graph->inputs.count;
    session->output_count = graph->results->input_count;
    session->inlet = inlet_new(arena, session->declared, graph, &session->options);
    session->profile_lock = lock_new(arena);
    subject_close(&subject);
    arena_move(arena, NULL);
    return session;
}

ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                             ampc_session **session, ampc_error *error) {
    ampc_options preparing = options ? *options : DEFAULT_OPTIONS;
    preparing.allowance = (Allowance){0}; // the limits are for the runs
    Entry entry;
    if (setjmp(*enter(&entry, &preparing)))
        return failed(&entry, error);
    REQUIRE(model);
    REQUIRE(session);
    if (!entry.trap.outer) // a session that the library makes for itself runs the model as it is
        adopt_environment_policy(&preparing, model);
    *session = session_new(model, &preparing);
    if (options)
        (*session)->options.allowance = options->allowance;
    return succeeded(&entry);
}

void ampc_session_free(ampc_session *session) {
    if (session)
        arena_free(session->arena);
}

const ampc_port *ampc_session_input(const ampc_session *session, size_t i) {
    return session && i < session->input_count ? &session->inputs[i] : NULL;
}

const ampc_port *ampc_session_output(const ampc_session *session, size_t i) {
    return session && i < session->output_count ? &session->outputs[i] : NULL;
}
