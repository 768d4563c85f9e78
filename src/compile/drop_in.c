// What a stand-in for onnxconverter-common needs besides literal rules.
#include "compile/convert.h"

static void refuse_converted(const Graph *graph) {
    GraphValues values = graph_values(scratch_arena(), graph);
    for (size_t i = 0; i < values.count; i++)
        if (values.items[i]->type.dtype == DTYPE_F16)
            fail("the model is already converted: '%s' is fp16. To convert the rest, leave out "
                 "refuse-half (in Python, pass check_fp16_ready=False)",
                 values.items[i]->name);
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

void drop_in_check(const Model *model, const ampc_options *options) {
    if (options->refuses_half)
        refuse_converted(model->graph);
    if (options->policy.rules.count)
        note_absent_nodes(model, options);
    const Patterns *kept = &options->policy.kept_in_fp32;
    for (size_t i = 0; i < kept->count; i++)
        if (!graph_input_named(model->graph, kept->items[i]) &&
            !graph_output_named(model->graph, kept->items[i]))
            send_note(options, "there is no input or output '%s' to keep in fp32", kept->items[i]);
}
