// The steps that are taken on the model as a whole, before it is copied into graphs.
#include "passes/autodiff/steps.h"

static void note_idle_dropout(Arena *arena, const Model *model, Training *training) {
    size_t count = 0;
    FOR_ALL_NODES(node, model->graph)
        count += node_is(node, "Dropout") && is_dropout_off(node);
    if (count)
        ADD_NOTE(arena, training,
                 "%zu Dropout node%s nothing: a true training_mode input turns one on", count,
                 count == 1 ? " does" : "s do");
}

// The size that the inputs declare for axis 0, or 0 if one leaves it open. Where they differ, some
// have no batch axis, and the first output's size decides.
static int64_t fixed_batch(const Graph *graph) {
    const Declaration *output = graph->results->input_count ? &graph->outputs[0] : NULL;
    int64_t of_output = output && output->rank > 0 ? output->dims[0].size : 0, size = 0;
    bool agree = true, has_outputs_size = false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (input->value->initializer || input->rank == 0)
            continue;
        int64_t own = input->rank > 0 ? input->dims[0].size : -1;
        if (own <= 0)
            return 0;
        agree &= !size || own == size;
        has_outputs_size |= own == of_output;
        size = own;
    }
    return agree ? size : has_outputs_size ? of_output : 0;
}

Training *training_new(Arena *arena, Model *model, const TrainingRequest *request) {
    Training *training = NEW(arena, Training);
    training->fixed_batch = fixed_batch(model->graph);
    untie_weights(arena, model, training);
    choose_loss_source(arena, model, request, training);
    choose_weights(arena, model, &request->weight_rules, training);
    note_idle_dropout(arena, model, training);
    return training;
}
