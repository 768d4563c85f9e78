#include "runtime/support.h"

#include "ops/evaluate.h"

typedef struct {
    Arena *arena;
    Map seen;
    Text text;
} Missing;

static void add(Missing *missing, const char *what) {
    if (!what || map_get(&missing->seen, what))
        return;
    map_put(missing->arena, &missing->seen, what, missing);
    text_add(&missing->text, "%s%s", missing->text.length ? "; " : "", what);
}

// For the values that may touch no node: a graph's inputs and outputs.
static void check_value(Missing *missing, const Value *value) {
    if (value->type.container == CONTAINER_OTHER)
        add(missing, "maps, sparse tensors and nested sequences");
    else if (value->type.dtype && !dtype_in(value->type.dtype, HOLDABLE))
        add(missing, arena_format(missing->arena, "%s tensors", dtype_name(value->type.dtype)));
    else if (!value->type.dtype && !value->producer)
        add(missing, arena_format(missing->arena, "a type for '%s'", value->name));
}

void require_support(const Model *model) {
    Arena *scratch = scratch_arena();
    Missing missing = {.arena = scratch, .text = text_new(scratch)};
    FOR_ALL_NODES(node, model->graph)
        add(&missing, op_missing(scratch, node));
    for (size_t i = 0; i < model->graph->inputs.count; i++)
        check_value(&missing, model->graph->inputs.items[i].value);
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->results->input_count; i++)
            check_value(&missing, node_input(graph->results, i));
    if (missing.text.length)
        fail_as(STATUS_UNSUPPORTED, "the runtime does not support: %s", missing.text.chars);
    arena_free(scratch);
}
