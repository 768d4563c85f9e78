#include "compile/session.h"

#include "base/lock.h"
#include "compile/pipeline.h"
#include "runtime/isa.h"

// The model to run, held until the arena ends.
static const ampc_model *with_policy(Arena *arena, const ampc_model *model,
                                     const ampc_options *options, Measurer *measure) {
    if (!options->has_policy) {
        note_later_opset(model->ir, options);
        model_hold(arena, model);
        return model;
    }
    ampc_options own = *options;
    own.policy.is_for_running = true;
    ampc_model *mixed = model_convert(model, &own, measure);
    model_adopt(arena, mixed);
    for (size_t i = 0; i < mixed->conversion->idle_rules.count; i++)
        send_note(options, "%s", mixed->conversion->idle_rules.items[i]);
    return mixed;
}

ampc_session *session_new(const ampc_model *original, const ampc_options *options,
                          Measurer *measure) {
    Arena *arena = scratch_arena();
    const ampc_model *model = with_policy(arena, original, options, measure);
    Subject subject;
    subject_open_text(&subject, model->path);
    ampc_session *session = NEW(arena, ampc_session);
    session->arena = arena;
    session->options = (ampc_options){.threads = options->threads,
                                      .arithmetic = options->arithmetic,
                                      .guard = options->guard,
                                      .poll = options->poll,
                                      .note = options->note,
                                      .note_user = options->note_user};
    atomic_init(&session->holders, 1);
    session->files = &model->files;
    session->samples_lock = lock_new(arena);
    for (size_t i = 0; i < options->measure.shapes.count; i++) {
        NamedShape given = options->measure.shapes.items[i];
        given.name = arena_format(arena, "%s", given.name);
        PUSH(arena, session->options.measure.shapes, given);
    }
    session->path = model->path;
    session->declared = model->ir->graph;
    session->prepared =
        pipeline_run(arena, model_to_run(model),
                     (PipelineOptions){options->strict, session->options.arithmetic});
    session->executor = executor_new(arena, session->prepared, FOR_INFERENCE);
    const Graph *graph = session->prepared->graph;
    session->inputs = describe_ports(arena, graph->inputs.items, graph->inputs.count);
    session->outputs = describe_ports(arena, graph->outputs, graph->results->input_count);
    for (size_t i = 0; i < graph->results->input_count; i++)
        session->outputs[i].name = session->declared->outputs[i].value->name;
    session->input_count = graph->inputs.count;
    session->output_count = graph->results->input_count;
    session->signature = signature_new(arena, session->declared, graph, &session->options);
    session->profile_lock = lock_new(arena);
    if (options->wants_advice && isa_has_fast_bf16() &&
        dtype_in(DTYPE_F16, model_dtypes(model->ir)))
        send_note(options, "this CPU has bf16 units, so bf16 would be faster than fp16: give "
                           "--dtype bf16");
    subject_close(&subject);
    arena_move(arena, NULL);
    return session;
}
