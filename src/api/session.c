// Preparing a model and running it.
#include "api/session.h"

#include "api/json.h"
#include "base/parallel.h"
#include "ir/schema.h"
#include "passes/passes.h"
#include "runtime/backend.h"

static void release_model(void *model) {
    ampc_model_free(model);
}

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
    arena_defer(arena, release_model, mixed);
    return mixed;
}

static const Model *prepare(Arena *arena, const ampc_model *source, bool strict) {
    Model *model = model_working_copy(arena, source);
    pass_freeze_defaults(model);
    pass_raise_opset(model, schema_newest_opset(""));
    pass_fold(model);
    pass_widen(model, strict, backend_half_weights);
    pass_fold(model);
    return model;
}

static ampc_port *describe_ports(Arena *arena, const Declaration *declarations, size_t count) {
    ampc_port *ports = NEW_ARRAY(arena, ampc_port, count);
    for (size_t i = 0; i < count; i++) {
        const Declaration *declared = &declarations[i];
        const Value *value = declared->value;
        int64_t *dims = NEW_ARRAY(arena, int64_t, MAX(declared->rank, 0));
        const char **symbols = NEW_ARRAY(arena, const char *, MAX(declared->rank, 0));
        for (int axis = 0; axis < declared->rank; axis++) {
            dims[axis] = declared->dims[axis].size;
            symbols[axis] = declared->dims[axis].symbol;
        }
        bool may_omit = type_is_optional(value->type) || (value->is_input && value->initializer);
        ports[i] = (ampc_port){value->name, (ampc_dtype)value->type.dtype, declared->rank, dims,
                               symbols,     type_is_sequence(value->type), may_omit};
    }
    return ports;
}

static ampc_session *session_new(const ampc_model *original, const ampc_options *options) {
    Arena *arena = scratch_arena();
    const ampc_model *model = with_policy(arena, original, options);
    Subject subject;
    subject_open_text(&subject, model->path);
    ampc_session *session = NEW(arena, ampc_session);
    session->arena = arena;
    // Kernels are made for a number of threads, so every run uses the same.
    session->options = (ampc_options){
        .threads = parallel_threads(), .note = options->note, .note_user = options->note_user};
    session->path = model->path;
    session->declared = model->ir->graph;
    session->prepared = prepare(arena, model, options->strict);
    session->executor = executor_new(arena, session->prepared);
    const Graph *graph = session->prepared->graph;
    session->inputs = describe_ports(arena, graph->inputs.items, graph->inputs.count);
    session->outputs = describe_ports(arena, graph->outputs, graph->results->input_count);
    for (size_t i = 0; i < graph->results->input_count; i++)
        session->outputs[i].name = session->declared->outputs[i].value->name;
    session->is_noted = NEW_ARRAY(arena, bool, graph->inputs.count);
    subject_close(&subject);
    arena_move(arena, NULL);
    return session;
}

ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                             ampc_session **session, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, options)))
        return failed(&entry, error);
    REQUIRE(model);
    REQUIRE(session);
    *session = session_new(model, entry.options);
    return succeeded(&entry);
}

void ampc_session_free(ampc_session *session) {
    if (session)
        arena_free(session->arena);
}

const ampc_port *ampc_session_input(const ampc_session *session, size_t i) {
    return session && i < session->prepared->graph->inputs.count ? &session->inputs[i] : NULL;
}

const ampc_port *ampc_session_output(const ampc_session *session, size_t i) {
    return session && i < session->declared->results->input_count ? &session->outputs[i] : NULL;
}

static ampc_tensors *run(ampc_session *session, const ampc_tensor *inputs, size_t input_count) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    Subject subject;
    subject_open_text(&subject, session->path);
    BoundInputs bound = bind_inputs(scratch, session, inputs, input_count);
    Subject suspect;
    if (bound.disagreement)
        subject_open_text(&suspect, bound.disagreement);
    size_t count = session->declared->results->input_count;
    Tensor *results = NEW_ARRAY(scratch, Tensor, count);
    executor_run(session->executor, heap_new(arena), bound.tensors, results,
                 &(RunOptions){.profile = session->profile});
    subject_close(&subject);
    if (bound.disagreement && !session->has_noted_sizes)
        send_note(&session->options, "%s", bound.disagreement);
    session->has_noted_sizes |= bound.disagreement != NULL;
    NamedTensors outputs = {0};
    for (size_t i = 0; i < count; i++)
        PUSH(arena, outputs, (NamedTensor){session->outputs[i].name, results[i]});
    return tensors_for_caller(arena, outputs);
}

ampc_status ampc_session_run(ampc_session *session, const ampc_tensor *inputs, size_t input_count,
                             ampc_tensors **outputs, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, session_options(session))))
        return failed(&entry, error);
    REQUIRE(session);
    if (input_count > 0)
        REQUIRE(inputs);
    REQUIRE(outputs);
    *outputs = run(session, inputs, input_count);
    return succeeded(&entry);
}

ampc_status ampc_session_start_profile(ampc_session *session, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(session);
    size_t count = session->prepared->node_count;
    if (!session->profile)
        session->profile = NEW_ARRAY(session->arena, NodeProfile, count);
    memset(session->profile, 0, count * sizeof *session->profile);
    return succeeded(&entry);
}

static const char *profile_text(Arena *arena, const ampc_session *session) {
    json_t *report = json_own(arena, json_object());
    json_t *nodes = put_array(report, "nodes");
    FOR_ALL_NODES(node, session->prepared->graph) {
        const NodeProfile *profile = &session->profile[node->id];
        if (profile->calls == 0)
            continue;
        json_t *entry = put_object(nodes, NULL);
        put_text(entry, "node", node_label(node));
        put_text(entry, "op", node->op_type);
        put_text(entry, "kernel", profile->kernel);
        put_integer(entry, "calls", (int64_t)profile->calls);
        put_json(entry, "seconds", json_real(profile->seconds));
    }
    return json_lines(arena, report);
}

ampc_status ampc_session_profile(const ampc_session *session, char **text, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(session);
    REQUIRE(text);
    if (!session->profile)
        fail_as(STATUS_USAGE, "there is no profile before ampc_session_start_profile");
    *text = text_for_caller(profile_text(scratch_arena(), session));
    return succeeded(&entry);
}
