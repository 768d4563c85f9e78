// A model's inputs and outputs, as the caller sees them.
#include "api/api.h"
#include "ops/constant.h"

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

const ampc_port *ampc_model_input(const ampc_model *model, size_t i) {
    return model && i < model->inputs.count ? &model->inputs.items[i] : NULL;
}

const ampc_port *ampc_model_output(const ampc_model *model, size_t i) {
    return model && i < model->ir->graph->results->input_count ? &model->outputs[i] : NULL;
}
