#include "compile/drop_in.h"

static void refuse_half(const Value *value) {
    if (value && value->type.dtype == DTYPE_F16)
        fail("the model is already converted: '%s' is fp16. To convert the rest, leave out "
             "refuse-half (in Python, pass check_fp16_ready=False)",
             value->name);
}

static void refuse_converted(const Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        refuse_half(graph->inputs.items[i].value);
    for (size_t i = 0; i < graph->initializers.count; i++)
        refuse_half(graph->initializers.items[i]);
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++)
            refuse_half(node->outputs[i]);
}

static void add_node_names(Arena *arena, Map *names, const Graph *graph) {
    FOR_ALL_NODES(node, graph)
        map_put(arena, names, node->name, node);
}

static void note_absent_nodes(const Model *model, const ampc_options *options) {
    Arena *arena = scratch_arena();
    Map names = {0};
    add_node_names(arena, &names, model->graph);
    for (size_t i = 0; i < model->functions.count; i++)
        add_node_names(arena, &names, model->functions.items[i].body);
    for (size_t i = 0; i < options->policy.rules.count; i++) {
        const Rule *rule = &options->policy.rules.items[i];
        if (rule->is_literal && rule->names_nodes && !map_get(&names, rule->pattern))
            send_note(options, "there is no node '%s' to keep in fp32", rule->pattern);
    }
    arena_free(arena);
}

static bool is_port(const Graph *graph, const char *name) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (same(graph->inputs.items[i].value->name, name))
            return true;
    for (size_t i = 0; i < graph->results->input_count; i++)
        if (same(graph->outputs[i].value->name, name))
            return true;
    return false;
}

void drop_in_check(const Model *model, const ampc_options *options) {
    if (options->refuses_half)
        refuse_converted(model->graph);
    if (options->policy.rules.count)
        note_absent_nodes(model, options);
    const Patterns *kept = &options->policy.kept_in_fp32;
    for (size_t i = 0; i < kept->count; i++)
        if (!is_port(model->graph, kept->items[i]))
            send_note(options, "there is no input or output '%s' to keep in fp32", kept->items[i]);
}
