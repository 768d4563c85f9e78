#include "ir/ir.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/limits.h"
#include "ir/attribute.h"

Graph *node_subgraph_after(const Node *node, const Graph *previous) {
    bool passed = !previous;
    for (size_t i = 0; i < node->attributes.count; i++) {
        const Attribute *attribute = &node->attributes.items[i];
        for (size_t j = 0; attribute_holds_graphs(attribute) && j < attribute->count; j++) {
            if (passed)
                return attribute->graphs[j];
            passed = attribute->graphs[j] == previous;
        }
    }
    return NULL;
}

static Graph *first_subgraph_from(const Node *node) {
    for (; node; node = node->next) {
        Graph *subgraph = node_subgraph_after(node, NULL);
        if (subgraph)
            return subgraph;
    }
    return NULL;
}

Graph *graph_after(const Graph *graph, const Graph *root) {
    Graph *next = first_subgraph_from(graph->first);
    for (; !next && graph != root; graph = graph->owner->graph) {
        next = node_subgraph_after(graph->owner, graph);
        if (!next)
            next = first_subgraph_from(graph->owner->next);
    }
    return next;
}

static Node *first_node_after_subgraph(const Node *owner, const Graph *subgraph) {
    while ((subgraph = node_subgraph_after(owner, subgraph)))
        if (subgraph->first)
            return subgraph->first;
    return NULL;
}

static bool is_linked(const Node *node) {
    return (node->previous ? node->previous->next : node->graph->first) == node;
}

Node *node_after(const Node *node, const Graph *root) {
    const Graph *finished = NULL;
    for (;;) {
        Node *inner = is_linked(node) ? first_node_after_subgraph(node, finished) : NULL;
        if (inner)
            return inner;
        if (node->next || node->graph == root)
            return node->next;
        finished = node->graph;
        node = finished->owner;
    }
}

Node *node_ancestor_in(const Node *node, const Graph *graph) {
    while (node && node->graph != graph)
        node = node->graph->owner;
    return (Node *)node;
}

bool value_is_graph_output(const Value *value) {
    FOR_USES(use, value)
        if (use_is_graph_output(use))
            return true;
    return false;
}

static const Declaration *find_named(const Declaration *list, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (same(list[i].value->name, name))
            return &list[i];
    return NULL;
}

const Declaration *graph_input_named(const Graph *graph, const char *name) {
    return find_named(graph->inputs.items, graph->inputs.count, name);
}

const Declaration *graph_output_named(const Graph *graph, const char *name) {
    return find_named(graph->outputs, graph->results->input_count, name);
}

// Of two with one name, the first is kept.
static Map by_name(Arena *arena, Declaration *list, size_t count) {
    Map map = {0};
    for (size_t i = count; i-- > 0;)
        map_put(arena, &map, list[i].value->name, &list[i]);
    return map;
}

Map graph_inputs_by_name(Arena *arena, const Graph *graph) {
    return by_name(arena, graph->inputs.items, graph->inputs.count);
}

Map graph_outputs_by_name(Arena *arena, const Graph *graph) {
    return by_name(arena, graph->outputs, graph->results->input_count);
}

GraphValues graph_values(Arena *arena, const Graph *graph) {
    GraphValues values = {0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        PUSH(arena, values, graph->inputs.items[i].value);
    for (size_t i = 0; i < graph->initializers.count; i++)
        if (!graph->initializers.items[i]->is_input)
            PUSH(arena, values, graph->initializers.items[i]);
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                PUSH(arena, values, node->outputs[i]);
    return values;
}

const char *node_output_name(const Node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            return node->outputs[i]->name;
    return "";
}

const char *node_label(const Node *node) {
    return *node->name ? node->name : node_output_name(node);
}

static void describe_node(const void *thing, char *text, size_t size) {
    const Node *node = thing;
    snprintf(text, size, "node '%s' (%s)", node_label(node), node->op_type);
}

void subject_open_node(Subject *subject, const Node *node) {
    subject_open(subject, describe_node, node);
}

Opset *opset_find(const Opsets *opsets, const char *domain) {
    for (size_t i = 0; i < opsets->count; i++)
        if (same(opsets->items[i].domain, domain))
            return &opsets->items[i];
    return NULL;
}

int64_t opset_version(const Opsets *opsets, const char *domain) {
    const Opset *opset = opset_find(opsets, domain);
    return opset ? opset->version : 0;
}

void opsets_add(Arena *arena, Opsets *opsets, Opset opset) {
    if (opsets->count >= MAX_DOMAINS)
        fail_as(STATUS_UNSUPPORTED, "it imports more than %d domains", MAX_DOMAINS);
    PUSH(arena, *opsets, opset);
}

uint64_t model_file_size(const Model *model) {
    uint64_t size = model->file ? model->file->bytes.size : 0;
    for (size_t i = 0; i < model->data_files.count; i++)
        size += model->data_files.items[i]->bytes.size;
    return size;
}

static int compare_functions(const void *first, const void *second) {
    const Function *a = *(const Function *const *)first, *b = *(const Function *const *)second;
    int order = strcmp(a->name, b->name);
    order = order ? order : strcmp(a->domain, b->domain);
    return order ? order : strcmp(a->overload, b->overload);
}

void model_index_functions(Model *model) {
    size_t count = model->functions.count;
    const Function **sorted = NEW_ARRAY(model->arena, const Function *, count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &model->functions.items[i];
    qsort(sorted, count, sizeof *sorted, compare_functions);
    for (size_t i = 1; i < count; i++)
        if (compare_functions(&sorted[i - 1], &sorted[i]) == 0)
            fail("function '%s' is defined twice", sorted[i]->name);
    model->sorted_functions = sorted;
}

const Function *model_function_for(const Model *model, const Node *node) {
    if (model->functions.count == 0)
        return NULL;
    const Function *wanted = &(Function){node->domain, node->op_type, node->overload};
    const Function **found = bsearch(&wanted, model->sorted_functions, model->functions.count,
                                     sizeof wanted, compare_functions);
    return found ? *found : NULL;
}

static DTypeSet node_dtypes(const Node *node) {
    DTypeSet dtypes = 0;
    for (size_t i = 0; i < node->input_count; i++)
        dtypes |= node_input(node, i) ? ONLY(node_input(node, i)->type.dtype) : 0;
    for (size_t i = 0; i < node->output_count; i++)
        dtypes |= node->outputs[i] ? ONLY(node->outputs[i]->type.dtype) : 0;
    return dtypes;
}

DTypeSet model_dtypes(const Model *model) {
    DTypeSet dtypes = node_dtypes(model->graph->results);
    FOR_ALL_NODES(node, model->graph)
        dtypes |= node_dtypes(node);
    return dtypes;
}
