#include "compile/session.h"

#include "base/lock.h"
#include "compile/pipeline.h"
#include "passes/decoder.h"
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

ampc_session *session_around(Arena *arena, const char *path, const Graph *declared,
                             const Model *prepared, Executor *executor) {
    const Graph *graph = prepared->graph;
    ampc_session *session = NEW(arena, ampc_session);
    *session = (ampc_session){
        arena,
        .path = path,
        .declared = declared,
        .prepared = prepared,
        .executor = executor,
        .inputs = describe_ports(arena, graph->inputs.items, graph->inputs.count),
        .outputs = describe_ports(arena, graph->outputs, graph->results->input_count),
        .input_count = graph->inputs.count,
        .output_count = graph->results->input_count,
        .signature = signature_new(arena, declared, graph, &session->options),
        .profile_lock = lock_new(arena),
        .holders = 1,
        .samples_lock = lock_new(arena),
    };
    for (size_t i = 0; i < session->output_count; i++)
        session->outputs[i].name = declared->outputs[i].value->name;
    return session;
}

// Logits of another rank have no positions, or none that can be told.
static const size_t *output_to_cut(Arena *arena, const Graph *graph, const ampc_options *options) {
    const Declaration *logits = options->generate.last_position ? require_logits(graph) : NULL;
    if (!logits || logits->rank != 3)
        return NULL;
    return arena_copy(arena, &(size_t){(size_t)(logits - graph->outputs)}, 1, sizeof(size_t));
}

ampc_session *session_new(const ampc_model *original, const ampc_options *options,
                          Measurer *measure) {
    Arena *arena = scratch_arena();
    const ampc_model *model = with_policy(arena, original, options, measure);
    Subject subject;
    subject_open_text(&subject, model->path);
    const Graph *declared = model->ir->graph;
    const Model *prepared =
        pipeline_run(arena, model_to_run(model),
                     (PipelineOptions){options->strict, options->arithmetic,
                                       .last_position = output_to_cut(arena, declared, options)});
    ampc_session *session = session_around(arena, model->path, declared, prepared,
                                           executor_new(arena, prepared, FOR_INFERENCE));
    session->options = (ampc_options){.threads = options->threads,
                                      .arithmetic = options->arithmetic,
                                      .guard = options->guard,
                                      .poll = options->poll,
                                      .note = options->note,
                                      .note_user = options->note_user};
    session->files = &model->files;
    for (size_t i = 0; i < options->measure.shapes.count; i++) {
        NamedShape given = options->measure.shapes.items[i];
        given.name = arena_format(arena, "%s", given.name);
        PUSH(arena, session->options.measure.shapes, given);
    }
    if (options->wants_advice && isa_has_fast_bf16() &&
        dtype_in(DTYPE_F16, model_dtypes(model->ir)))
        send_note(options, "this CPU has bf16 units, so bf16 would be faster than fp16: give "
                           "--dtype bf16");
    subject_close(&subject);
    arena_move(arena, NULL);
    return session;
}
