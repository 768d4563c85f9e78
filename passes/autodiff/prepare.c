// The steps that are taken on the model as a whole, before it is copied into graphs.
#include "ir/clone.h"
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

static void untie(Arena *arena, Model *model, const TrainingRequest *request, Training *training) {
    size_t copies = request->keeps_merged ? 0 : untie_weights(model, request->is_first_release);
    training->is_edited |= copies > 0;
    if (copies)
        ADD_NOTE(arena, training,
                 "gave %zu weight%s that the exporter had merged with equal ones an initializer of "
                 "%s own; --no-untie prevents that",
                 copies, copies == 1 ? "" : "s", copies == 1 ? "its" : "their");
}

static void tie(Arena *arena, Model *model, const TrainingRequest *request, Training *training) {
    if (!request->keeps_apart && !request->is_first_release)
        tie_weights(arena, model, training);
}

static void note_ties(Arena *arena, Training *training) {
    Arena *scratch = scratch_arena();
    Map affected = {0};
    for (size_t i = 0; i < training->parameters.count; i++)
        map_put(scratch, &affected, training->parameters.items[i].name, training);
    for (size_t i = 0; i < training->frozen.count; i++)
        if (training->frozen.items[i].reason == FROZEN_BY_RULE)
            map_put(scratch, &affected, training->frozen.items[i].weight.name, training);
    const Tie *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < training->ties.count; i++)
        if (map_get(&affected, training->ties.items[i].original->name) && count++ == 0)
            first = &training->ties.items[i];
    if (first)
        ADD_NOTE(arena, training,
                 "'%s' is %s '%s', so the two are taken as one weight%s; --no-tie prevents that",
                 first->copy->name, first->is_transposed ? "the transpose of" : "a copy of",
                 first->original->name,
                 count > 1 ? arena_format(scratch, ", and so are %zu more pairs", count - 1) : "");
    arena_free(scratch);
}

// The head may move the loss to another output, so what was said of the first choice is void.
static void replace_head(Arena *arena, Model *model, const TrainingRequest *request,
                         Training *training, size_t earlier_notes) {
    training->notes.count = earlier_notes;
    add_head(arena, model, request, training);
    training->is_edited = true;
    TrainingRequest settled = *request;
    settled.loss_on = model->graph->outputs[training->loss_source].value->name;
    choose_loss_source(arena, model, &settled, training);
}

Training *training_new(Arena *arena, Model *model, const TrainingRequest *request) {
    Training *training = NEW(arena, Training);
    training->fixed_batch = fixed_batch(model->graph);
    untie(arena, model, request, training);
    training->first_new_value = model->value_count;
    size_t notes = training->notes.count;
    choose_loss_source(arena, model, request, training);
    if (request->head.classes)
        replace_head(arena, model, request, training, notes);
    training->plain = model_clone(model->arena, model);
    if (request->adapters.rank)
        add_adapters(arena, model, request, training);
    tie(arena, model, request, training);
    if (request->loss == LOSS_CUSTOM)
        choose_custom_sources(arena, model, request, training);
    choose_weights(arena, model, request, training);
    note_ties(arena, training);
    note_idle_dropout(arena, model, training);
    return training;
}
