#include "ir/ir.h"

#include <stdarg.h>
#include <stdio.h>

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

void fail_at(const Node *node, const char *format, ...) {
    char cause[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    Subject subject;
    subject_open_node(&subject, node);
    fail("%s", cause);
}

int64_t opset_version(const Opsets *opsets, const char *domain) {
    for (size_t i = 0; i < opsets->count; i++)
        if (same(opsets->items[i].domain, domain))
            return opsets->items[i].version;
    return 0;
}

const Function *model_function_for(const Model *model, const Node *node) {
    for (size_t i = 0; i < model->functions.count; i++) {
        const Function *function = &model->functions.items[i];
        if (same(function->name, node->op_type) && same(function->domain, node->domain) &&
            same(function->overload, node->overload))
            return function;
    }
    return NULL;
}
