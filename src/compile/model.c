#include "compile/model.h"

#include <inttypes.h>

#include "ir/schema.h"
#include "onnx/onnx.h"
#include "ops/constant.h"
#include "passes/passes.h"

ampc_model *model_handle_new(const char *path) {
    Arena *arena = scratch_arena();
    ampc_model *model = NEW(arena, ampc_model);
    model->arena = arena;
    model->path = arena_format(arena, "%s", path);
    model->files = (Claims){arena};
    atomic_init(&model->holders, 1);
    return model;
}

void model_release(ampc_model *model) {
    if (model && atomic_fetch_sub(&model->holders, 1) == 1)
        arena_free(model->arena);
}

static void release_model(void *model) {
    model_release(model);
}

void model_adopt(Arena *arena, ampc_model *model) {
    arena_defer(arena, release_model, model);
}

void model_hold(Arena *arena, const ampc_model *model) {
    ampc_model *held = (ampc_model *)model;
    atomic_fetch_add(&held->holders, 1);
    model_adopt(arena, held);
}

static ampc_port port_of(Arena *arena, const Declaration *declared) {
    const Value *value = declared->value;
    int64_t *dims = NEW_ARRAY(arena, int64_t, MAX(declared->rank, 0));
    const char **symbols = NEW_ARRAY(arena, const char *, MAX(declared->rank, 0));
    for (int axis = 0; axis < declared->rank; axis++) {
        dims[axis] = declared->dims[axis].size;
        symbols[axis] = declared->dims[axis].symbol;
    }
    bool may_omit = type_is_optional(value->type) || (value->is_input && value->initializer);
    return (ampc_port){value->name, (ampc_dtype)value->type.dtype, declared->rank, dims,
                       symbols,     type_is_sequence(value->type), may_omit};
}

ampc_port *describe_ports(Arena *arena, const Declaration *declarations, size_t count) {
    ampc_port *ports = NEW_ARRAY(arena, ampc_port, count);
    for (size_t i = 0; i < count; i++)
        ports[i] = port_of(arena, &declarations[i]);
    return ports;
}

ampc_model *model_for_caller(ampc_model *model) {
    const Graph *graph = model->ir->graph;
    bool lists_weights = lists_weights_as_inputs(model->ir);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (!lists_weights || !default_is_weight(input->value, true))
            PUSH(model->arena, model->inputs, port_of(model->arena, input));
    }
    model->outputs = describe_ports(model->arena, graph->outputs, graph->results->input_count);
    arena_move(model->arena, NULL);
    return model;
}

ampc_model *model_with_graph(ampc_model *model, Model *ir) {
    Subject subject;
    subject_open_text(&subject, model->path);
    pass_infer(ir);
    subject_close(&subject);
    model->ir = ir;
    return model_for_caller(model);
}

ampc_model *model_load(const char *path) {
    ampc_model *model = model_handle_new(path);
    Model *ir = onnx_read(model->arena, path);
    onnx_claim_inputs(&model->files, ir);
    return model_with_graph(model, ir);
}

void note_later_opset(const Model *model, const ampc_options *options) {
    int64_t own = opset_version(&model->opsets, ""), newest = schema_newest_opset("");
    if (own > newest)
        send_note(options,
                  "the model has opset %" PRId64 ", and ampc knows opsets up to %" PRId64
                  "; it takes an operator with unchanged inputs and attributes to mean the same",
                  own, newest);
}
