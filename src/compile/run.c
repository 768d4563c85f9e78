// One call of a session.
#include <stdlib.h>

#include "compile/session.h"
#include "runtime/guard.h"

// The memory of an input, or of an output's buffer.
typedef struct {
    uintptr_t begin;
    size_t size;
    const char *name;
    bool is_buffer;
} Span;
typedef VEC(Span) Spans;

static void add_input_spans(Arena *arena, Spans *spans, const char *name, const Tensor *tensor) {
    for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
        add_input_spans(arena, spans, name, (const Tensor *)tensor->data + i);
    PUSH(arena, *spans, (Span){(uintptr_t)tensor->data, tensor_size(tensor), name});
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = ((const Span *)left)->begin, b = ((const Span *)right)->begin;
    return (a > b) - (a < b);
}

// How far an earlier span, which may be null, reaches into or past a later one.
static size_t reach(const Span *earlier, const Span *later) {
    return earlier ? earlier->size - MIN(later->begin - earlier->begin, earlier->size) : 0;
}

// Inputs may overlap one another. It is enough to compare each span with the earlier input and the
// earlier buffer that reach furthest.
static void refuse_overlaps(Spans spans) {
    if (spans.count < 2)
        return;
    qsort(spans.items, spans.count, sizeof *spans.items, by_address);
    const Span *input = NULL, *buffer = NULL;
    for (const Span *span = spans.items; span < spans.items + spans.count; span++) {
        if (span->size == 0)
            continue;
        if (span->is_buffer && reach(buffer, span))
            fail_as(STATUS_USAGE, "the buffers for '%s' and '%s' overlap", buffer->name,
                    span->name);
        if (span->is_buffer)
            buffer = span;
        else if (span->size > reach(input, span))
            input = span;
        if (input && buffer && reach(input, span) && reach(buffer, span))
            fail_as(STATUS_USAGE, "the buffer for '%s' overlaps input '%s'", buffer->name,
                    input->name);
    }
}

// A destination for each output; null without buffers.
static const Destination *bind_buffers(Arena *arena, const ampc_session *session,
                                       const Tensor *inputs, const ampc_buffer *buffers,
                                       size_t count) {
    if (count == 0)
        return NULL;
    Destination *destinations = NEW_ARRAY(arena, Destination, session->output_count);
    Spans spans = {0};
    for (const ampc_buffer *buffer = buffers; buffer < buffers + count; buffer++) {
        if (!buffer->name)
            fail_as(STATUS_USAGE, "buffer %td has no name", buffer - buffers);
        if (!buffer->data && buffer->size > 0)
            fail_as(STATUS_USAGE, "the buffer for '%s' is null", buffer->name);
        const Declaration *output = map_get(&session->signature.outputs, buffer->name);
        if (!output)
            fail("the model has no output '%s'", buffer->name);
        Destination *destination = &destinations[output - session->declared->outputs];
        if (destination->data)
            fail_as(STATUS_USAGE, "output '%s' is given two buffers", buffer->name);
        // An empty buffer is one still, and its address is never read.
        *destination = (Destination){buffer->data ? buffer->data : (void *)buffer, buffer->size};
        PUSH(arena, spans, (Span){(uintptr_t)buffer->data, buffer->size, buffer->name, true});
    }
    for (size_t i = 0; i < session->input_count; i++)
        add_input_spans(arena, &spans, session->inputs[i].name, &inputs[i]);
    refuse_overlaps(spans);
    return destinations;
}

NamedTensors session_run(Arena *arena, ampc_session *session, const RunRequest *request) {
    Arena *scratch = scratch_arena();
    Subject subject, suspect;
    subject_open_text(&subject, session->path);
    BoundInputs bound = bind_inputs(scratch, &session->signature, request->inputs,
                                    request->input_count, request->held);
    RunOptions options = {
        .watcher = request->guards ? &OVERFLOW_GUARD : NULL,
        .profile = session->profile ? NEW_ARRAY(scratch, NodeProfile, session->prepared->node_count)
                                    : NULL,
        .destinations =
            bind_buffers(scratch, session, bound.tensors, request->buffers, request->buffer_count),
    };
    if (bound.disagreement)
        subject_open_text(&suspect, bound.disagreement);
    Tensor *results = NEW_ARRAY(scratch, Tensor, session->output_count);
    executor_run(session->executor, heap_new(arena), bound.tensors, results, &options);
    subject_close(&subject);
    if (options.profile)
        profile_end_run(session, options.profile);
    if (bound.disagreement && !atomic_exchange(&session->has_noted_sizes, true))
        send_note(&session->options, "%s", bound.disagreement);
    NamedTensors outputs = {0};
    for (size_t i = 0; i < session->output_count; i++)
        PUSH(arena, outputs, (NamedTensor){session->outputs[i].name, results[i]});
    return outputs;
}
