// One call of a session.
#include "compile/session.h"
#include "runtime/guard.h"

static bool overlaps(const ampc_buffer *buffer, const void *data, size_t size) {
    uintptr_t first = (uintptr_t)buffer->data, second = (uintptr_t)data;
    return size > 0 && buffer->size > 0 &&
           (first < second ? second - first < buffer->size : first - second < size);
}

static bool overlaps_tensor(const ampc_buffer *buffer, const Tensor *tensor) {
    for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
        if (overlaps_tensor(buffer, (const Tensor *)tensor->data + i))
            return true;
    return overlaps(buffer, tensor->data, tensor_size(tensor));
}

static void check_buffer(const ampc_session *session, const Tensor *inputs,
                         const ampc_buffer *buffers, size_t position) {
    const ampc_buffer *buffer = &buffers[position];
    if (!buffer->name)
        fail_as(STATUS_USAGE, "buffer %zu has no name", position);
    if (!buffer->data && buffer->size > 0)
        fail_as(STATUS_USAGE, "the buffer for '%s' is null", buffer->name);
    for (size_t i = 0; i < position; i++) {
        if (same(buffers[i].name, buffer->name))
            fail_as(STATUS_USAGE, "output '%s' is given two buffers", buffer->name);
        if (overlaps(buffer, buffers[i].data, buffers[i].size))
            fail_as(STATUS_USAGE, "the buffers for '%s' and '%s' overlap", buffers[i].name,
                    buffer->name);
    }
    for (size_t i = 0; i < session->input_count; i++)
        if (overlaps_tensor(buffer, &inputs[i]))
            fail_as(STATUS_USAGE, "the buffer for '%s' overlaps input '%s'", buffer->name,
                    session->inputs[i].name);
}

// A destination for each output; null without buffers.
static const Destination *bind_buffers(Arena *arena, const ampc_session *session,
                                       const Tensor *inputs, const ampc_buffer *buffers,
                                       size_t count) {
    if (count == 0)
        return NULL;
    Destination *destinations = NEW_ARRAY(arena, Destination, session->output_count);
    for (size_t i = 0; i < count; i++) {
        check_buffer(session, inputs, buffers, i);
        const Declaration *output = graph_output_named(session->declared, buffers[i].name);
        if (!output)
            fail("the model has no output '%s'", buffers[i].name);
        // An empty buffer is one still, and its address is never read.
        void *data = buffers[i].data ? buffers[i].data : (void *)&buffers[i];
        destinations[output - session->declared->outputs] = (Destination){data, buffers[i].size};
    }
    return destinations;
}

NamedTensors session_run(Arena *arena, ampc_session *session, const RunRequest *request) {
    Arena *scratch = scratch_arena();
    Subject subject, suspect;
    subject_open_text(&subject, session->path);
    BoundInputs bound =
        bind_inputs(scratch, &session->signature, request->inputs, request->input_count);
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
