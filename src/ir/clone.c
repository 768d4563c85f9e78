#include "ir/clone.h"

#include "ir/attribute.h"
#include "ir/edit.h"

static Value *define(Cloner *cloner, const Value *original, Graph *into) {
    if (!original)
        return NULL;
    Value **copy = &cloner->copies[original->id];
    if (!*copy) {
        Model *model = into->model;
        const char *name = original->name;
        if (cloner->prefix)
            name = fresh_name(model, arena_format(model->arena, "%s%s", cloner->prefix, name));
        *copy = value_new(into, name);
        (*copy)->type = original->type;
    }
    return *copy;
}

// A value defined outside all that is being copied stands for itself.
static Value *copy_of(const Cloner *cloner, Value *original) {
    return original && cloner->copies[original->id] ? cloner->copies[original->id] : original;
}

static void clone_value_info(Cloner *cloner, const Graph *from, Graph *into) {
    for (size_t i = 0; i < from->value_info.count; i++) {
        Declaration declaration = from->value_info.items[i];
        declaration.value = declaration.value ? cloner->copies[declaration.value->id] : NULL;
        PUSH(into->model->arena, into->value_info, declaration);
    }
}

static void clone_graph(Cloner *cloner, const Graph *from, Graph *into) {
    into->name = from->name;
    into->origin = from->origin;
    for (size_t i = 0; i < from->inputs.count; i++) {
        Declaration input = from->inputs.items[i];
        input.value = define(cloner, input.value, into);
        graph_add_input(into, input);
    }
    for (size_t i = 0; i < from->initializers.count; i++) {
        const Value *weight = from->initializers.items[i];
        graph_add_initializer(into, define(cloner, weight, into), weight->initializer);
    }
    clone_nodes(cloner, from, into, NULL);
    size_t count = from->results->input_count;
    Declaration *outputs = arena_copy(into->model->arena, from->outputs, count, sizeof *outputs);
    for (size_t i = 0; i < count; i++)
        outputs[i].value = copy_of(cloner, outputs[i].value);
    graph_set_outputs(into, outputs, count);
    clone_value_info(cloner, from, into);
}

Attribute clone_attribute(Cloner *cloner, Attribute attribute, Model *into) {
    if (attribute_holds_graphs(&attribute)) {
        Graph **graphs = NEW_ARRAY(into->arena, Graph *, attribute.count);
        for (size_t i = 0; i < attribute.count; i++) {
            graphs[i] = graph_new(into, "");
            clone_graph(cloner, attribute.graphs[i], graphs[i]);
        }
        attribute.graphs = graphs;
    }
    return attribute;
}

Node *clone_nodes(Cloner *cloner, const Graph *from, Graph *into, Node *previous) {
    Model *model = into->model;
    FOR_NODES(node, from) {
        Node *copy = node_new(into, previous, node->op_type, node->input_count, node->output_count);
        copy->name = cloner->prefix && *node->name
                         ? arena_format(model->arena, "%s%s", cloner->prefix, node->name)
                         : node->name;
        copy->domain = node->domain;
        copy->overload = node->overload;
        copy->module = node->module;
        copy->schema = node->schema;
        copy->def = node->def;
        copy->misfit = node->misfit;
        copy->call = node->call;
        copy->origin = node->origin;
        copy->provenance.source = node;
        for (size_t i = 0; i < node->input_count; i++)
            node_set_input(copy, i, copy_of(cloner, node_input(node, i)));
        for (size_t i = 0; i < node->attributes.count; i++)
            attr_set(copy, clone_attribute(cloner, node->attributes.items[i], model));
        for (size_t i = 0; i < node->output_count; i++)
            node_set_output(copy, i, define(cloner, node->outputs[i], into));
        previous = copy;
    }
    return previous;
}

static Opsets clone_opsets(Arena *arena, Opsets original) {
    Opsets copy = {0};
    for (size_t i = 0; i < original.count; i++)
        PUSH(arena, copy, original.items[i]);
    return copy;
}

Model *model_clone(Arena *arena, const Model *original) {
    Model *model = arena_copy(arena, original, 1, sizeof *original);
    model->arena = arena;
    model->node_count = model->value_count = model->graph_count = 0;
    model->names = map_copy(arena, &original->names);
    model->opsets = clone_opsets(arena, original->opsets);

    Arena *scratch = scratch_arena();
    Cloner cloner = {.copies = NEW_ARRAY(scratch, Value *, original->value_count)};
    model->graph = graph_new(model, "");
    clone_graph(&cloner, original->graph, model->graph);
    memset(&model->functions, 0, sizeof model->functions);
    for (size_t i = 0; i < original->functions.count; i++) {
        Function function = original->functions.items[i];
        function.opsets = clone_opsets(arena, function.opsets);
        function.body = graph_new(model, "");
        clone_graph(&cloner, original->functions.items[i].body, function.body);
        memset(&function.defaults, 0, sizeof function.defaults);
        for (size_t j = 0; j < original->functions.items[i].defaults.count; j++) {
            Attribute value = original->functions.items[i].defaults.items[j];
            PUSH(arena, function.defaults, clone_attribute(&cloner, value, model));
        }
        PUSH(arena, model->functions, function);
    }
    model_index_functions(model);
    arena_free(scratch);
    return model;
}
