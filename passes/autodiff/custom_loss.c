// A loss that the caller computes. The objective's target is then the gradient of the outputs,
// which are joined into one vector for that.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"

bool *values_behind_loss(Arena *arena, const Model *model, const Training *training) {
    const Declaration *outputs = model->graph->outputs;
    bool *is_behind = values_behind(arena, model, outputs[training->loss_source].value);
    for (size_t i = 1; i < training->custom_sources.count; i++) {
        Arena *scratch = scratch_arena();
        const bool *more =
            values_behind(scratch, model, outputs[training->custom_sources.items[i]].value);
        for (uint32_t id = 0; id < model->value_count; id++)
            is_behind[id] |= more[id];
        arena_free(scratch);
    }
    return is_behind;
}

static Value *append_node(Graph *graph, const char *op_type, Value *const *inputs, size_t count,
                          int64_t axis) {
    Node *node = op_node_new(graph, graph->last, op_type, count, 1);
    for (size_t i = 0; i < count; i++)
        node_set_input(node, i, inputs[i]);
    attr_set_int(node, "axis", axis);
    node_set_output(node, 0, value_derived(graph, inputs[0], "joined", tensor_type(DTYPE_F32)));
    return node->outputs[0];
}

Value *joined_outputs(const TrainingDraft *draft) {
    Graph *graph = draft->model->graph;
    size_t count = draft->training->custom_sources.count;
    Value **parts = NEW_ARRAY(draft->arena, Value *, count);
    for (size_t i = 0; i < count; i++) {
        Value *output = graph->outputs[draft->training->custom_sources.items[i]].value;
        if (count == 1)
            return output;
        if (output->type.dtype != DTYPE_F32)
            output = cast_new(graph, graph->last, output, DTYPE_F32)->outputs[0];
        parts[i] = append_node(graph, "Flatten", &output, 1, 0);
    }
    return append_node(graph, "Concat", parts, count, 1);
}
