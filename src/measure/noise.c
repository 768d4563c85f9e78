#include "measure/noise.h"

const bool *find_inexact_values(Arena *arena, const Model *model) {
    bool *is_inexact = NEW_ARRAY(arena, bool, model->value_count);
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->inputs.count; i++) {
            const Value *input = graph->inputs.items[i].value;
            is_inexact[input->id] = dtype_in(input->type.dtype, FLOATS);
        }
    FOR_ALL_NODES(node, model->graph) {
        bool is_tainted = op_class(node) == CLASS_ALLOW || node_subgraph_after(node, NULL);
        for (size_t i = 0; i < node->input_count; i++)
            is_tainted |= node_input(node, i) && is_inexact[node_input(node, i)->id];
        for (size_t i = 0; is_tainted && i < node->output_count; i++)
            if (node->outputs[i])
                is_inexact[node->outputs[i]->id] = dtype_in(node->outputs[i]->type.dtype, FLOATS);
    }
    return is_inexact;
}

// Equal elements stay equal, as a maximum and the element that it came from must.
static void round_off(uint32_t *bits, int64_t count) {
    static const uint32_t STEP = 8, MAGNITUDE = 0x7fffffff, LARGEST = 0x7f7ffff8;
    for (int64_t i = 0; i < count; i++)
        bits[i] = (bits[i] & MAGNITUDE) < LARGEST ? (bits[i] + STEP / 2) & ~(STEP - 1) : bits[i];
}

static void nudge(void *context, const Node *node, const Tensor *tensors) {
    const bool *is_inexact = context;
    if (op_has(node, OP_MOVES | OP_VIEW | OP_CONVERTS) || node_subgraph_after(node, NULL))
        return;
    for (size_t i = 0; i < node->output_count; i++) {
        const Value *result = node->outputs[i];
        const Tensor *tensor = result && is_inexact[result->id] ? &tensors[result->id] : NULL;
        if (tensor && tensor->kind == TENSOR_DENSE && tensor->dtype == DTYPE_F32)
            round_off(tensor->data, tensor_count(tensor));
    }
}

Watcher nudger_new(Arena *arena, const Model *prepared) {
    return (Watcher){nudge, (void *)find_inexact_values(arena, prepared)};
}
