#include "runtime/frame.h"

#include "ops/evaluate.h"

enum { KEPT_SCRATCH = 96 << 10 };

static void add_graph(Frame *frame, const Graph *graph, Recycler *buffers) {
    for (size_t i = 0; i < graph->initializers.count; i++) {
        const Value *value = graph->initializers.items[i];
        Subject subject;
        subject_open_text(&subject, value->name);
        frame->tensors[value->id] = tensor_for_literal(value->initializer);
        subject_close(&subject);
    }
    enum { FEW_GRAPHS = 64 }; // thousands could not each keep memory
    size_t kept = graph->model->graph_count <= FEW_GRAPHS ? KEPT_SCRATCH : 0;
    Arena *scratch = arena_reusable(frame->arena, kept, buffers);
    FOR_NODES(node, graph) {
        frame->calls[node->id] = call_new(frame->arena, NULL, node, frame->tensors);
        frame->calls[node->id].scratch = scratch;
    }
}

Frame frame_new(Arena *arena, const Model *model, Constants *constants, Recycler *buffers) {
    Frame frame = {arena, constants, NEW_ARRAY(arena, Tensor, model->value_count),
                   NEW_ARRAY(arena, OpCall, model->node_count),
                   NEW_ARRAY(arena, InputSet, model->node_count)};
    FOR_GRAPHS(graph, model->graph)
        add_graph(&frame, graph, buffers);
    return frame;
}

OpCall *frame_call(Frame *frame, const Node *node) {
    call_reset(&frame->calls[node->id], frame->tensors);
    return &frame->calls[node->id];
}

static void fetch(const void *first, size_t size) {
    enum { CACHE_LINE = 64 };
    for (size_t done = 0; first && done < size; done += CACHE_LINE)
        __builtin_prefetch((const char *)first + done);
}

// In two stages, as the second follows pointers that the first has fetched.
void frame_fetch_ahead(const Frame *frame, const Routine *routine, size_t position) {
    enum { NEAR = 4, FAR = 8 };
    if (position + FAR >= routine->steps.count)
        return;
    const Step *far = &routine->steps.items[position + FAR], *near = far - (FAR - NEAR);
    fetch(far + FAR, sizeof *far);
    fetch(far->node, sizeof(Node));
    fetch(&frame->calls[far->id], sizeof(OpCall));
    fetch(far->reads.items, 1);
    fetch(far->writes.items, 1);
    fetch(far->dying.items, 1);
    const OpCall *call = &frame->calls[near->id];
    fetch(call->in, sizeof *call->in);
    fetch(call->out, sizeof *call->out);
    fetch(near->node->inputs, near->node->input_count * sizeof(Use));
    fetch(near->node->outputs, 1);
    fetch(near->node->attributes.items, near->node->attributes.count * sizeof(Attribute));
    for (size_t i = 0; i < near->writes.count; i++)
        fetch(&frame->tensors[near->writes.items[i]], sizeof(Tensor));
}

const Tensor *frame_read(Frame *frame, const Value *value) {
    Tensor *tensor = &frame->tensors[value->id];
    if (!tensor->data && value_is_constant(value))
        tensor->data = (void *)constant_data(frame->constants, value);
    return tensor;
}

void frame_load(Frame *frame, const OpCall *call, InputSet inputs) {
    InputSet *loaded = &frame->loaded[call - frame->calls];
    if (!(inputs & ~*loaded))
        return;
    for (size_t i = 0; i < call->input_count && !op_has(call->node, OP_SHAPE_ONLY); i++)
        if (call->in[i] && !call->in[i]->data && input_in(i, inputs))
            frame_read(frame, node_input(call->node, i));
    *loaded |= inputs;
}
