#include "runtime/frame.h"

#include "ops/evaluate.h"
#include "runtime/program.h"

Frame frame_new(Arena *arena, const Model *model) {
    Frame frame = {arena, NEW_ARRAY(arena, Tensor, model->value_count),
                   NEW_ARRAY(arena, Tensor *, model->value_count)};
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            const Value *value = graph->initializers.items[i];
            Subject subject;
            subject_open_text(&subject, value->name);
            frame.tensors[value->id] = tensor_for_literal(value->initializer);
            subject_close(&subject);
        }
    return frame;
}

const Tensor *frame_read(Frame *frame, const Value *value) {
    Tensor *tensor = &frame->tensors[value->id];
    if (!tensor->data && value_is_constant(value))
        tensor->data = (void *)literal_elements(frame->arena, value->initializer);
    return tensor;
}

void frame_load(Frame *frame, const OpCall *call, InputSet inputs) {
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i] && input_in(i, inputs))
            frame_read(frame, node_input(call->node, i));
}

static const Tensor *read_widened(Frame *frame, const Value *weight) {
    if (!frame->widened[weight->id]) {
        const Literal *literal = weight->initializer;
        Tensor *tensor = NEW(frame->arena, Tensor);
        *tensor = tensor_for_literal(literal);
        tensor->dtype = DTYPE_F32;
        tensor->data = arena_buffer(frame->arena, (size_t)literal->count, sizeof(float));
        literal_read_floats(literal, 0, literal->count, tensor->data);
        frame->widened[weight->id] = tensor;
    }
    return frame->widened[weight->id];
}

void frame_load_portable(Frame *frame, const OpCall *call) {
    const Node *node = call->node;
    for (size_t i = 0; i < call->input_count && !op_has(node, OP_SHAPE_ONLY); i++) {
        const Value *value = node_input(node, i);
        if (value && dtype_in(value->type.dtype, HALVES) && !op_takes_half(node))
            call_set_input(call, i, read_widened(frame, value));
        else if (value)
            frame_read(frame, value);
    }
}
