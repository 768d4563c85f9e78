// Graphs: every name is defined first and resolved after, so nodes may come in any order.
#include "base/limits.h"
#include "ir/attribute.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "onnx/read.h"

static Value *define(Scope *scope, const char *name, const char *role) {
    if (!*or_empty(name))
        fail("%s has no name", role);
    if (map_get(&scope->values, name))
        fail("'%s' is defined twice, the second time as %s", name, role);
    Value *value = value_new(scope->graph, name);
    map_put(scope->source->arena, &scope->values, name, value);
    return value;
}

static Value *find(const Scope *scope, const char *name) {
    Value *value = NULL;
    for (; scope && !value; scope = scope->outer)
        value = map_get(&scope->values, name);
    return value;
}

static Value *resolve(const Scope *scope, const char *name, const char *role) {
    Value *value = find(scope, name);
    if (!value)
        fail("%s '%s' is not defined by any node, input or initializer", role, name);
    return value;
}

static void add_initializer(Scope *scope, const char *name, const Literal *literal) {
    Value *value = map_get(&scope->values, name);
    if (!value || value->initializer)
        value = define(scope, name, "an initializer");
    else if (value->type.dtype && value->type.dtype != literal->dtype)
        fail("it is %s, but the input of that name is declared as %s", dtype_name(literal->dtype),
             dtype_name(value->type.dtype));
    graph_add_initializer(scope->graph, value, literal);
}

static void read_initializers(Scope *scope, const GraphProto *proto) {
    Subject subject;
    for (size_t i = 0; i < proto->n_initializer; i++) {
        const char *name = or_empty(proto->initializer[i]->name);
        subject_open_named(&subject, "initializer", name);
        add_initializer(scope, name, read_tensor(scope->source, proto->initializer[i]));
        subject_close(&subject);
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const SparseTensorProto *sparse = proto->sparse_initializer[i];
        const char *name = sparse->values ? or_empty(sparse->values->name) : "";
        subject_open_named(&subject, "initializer", name);
        add_initializer(scope, name, read_sparse_tensor(scope->source, sparse));
        subject_close(&subject);
    }
}

static void create_node(Scope *scope, const NodeProto *proto) {
    Graph *graph = scope->graph;
    Node *node =
        node_new(graph, graph->last, or_empty(proto->op_type), proto->n_input, proto->n_output);
    node->name = or_empty(proto->name);
    node->domain = canonical_domain(proto->domain);
    node->overload = or_empty(proto->overload);
    node->module = read_module(scope->source->arena, proto);
    node->origin = proto;
    for (size_t i = 0; i < proto->n_output; i++)
        if (*proto->output[i])
            node_set_output(node, i, define(scope, proto->output[i], "a node's output"));
}

static void connect_node(const Scope *scope, Node *node) {
    const NodeProto *proto = node->origin;
    Subject subject;
    subject_open_node(&subject, node);
    if (!*node->op_type)
        fail("it names no operator");
    for (size_t i = 0; i < proto->n_input; i++)
        if (*proto->input[i])
            node_set_input(node, i, resolve(scope, proto->input[i], "input"));
    if (proto->n_attribute > MAX_ATTRIBUTES)
        fail_as(STATUS_UNSUPPORTED, "it has more than %d attributes", MAX_ATTRIBUTES);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        Attribute attribute = read_attribute(scope, proto->attribute[i]);
        if (attr_find(node, attribute.name))
            fail("attribute '%s' is given twice", attribute.name);
        attr_set(node, attribute);
    }
    check_subgraph_count(node);
    subject_close(&subject);
}

static void read_nodes(Scope *scope, NodeProto *const *protos, size_t count) {
    for (size_t i = 0; i < count; i++)
        create_node(scope, protos[i]);
    FOR_NODES(node, scope->graph)
        connect_node(scope, node);
    graph_sort(scope->graph);
}

static void read_value_info(const Scope *scope, ValueInfoProto *const *protos, size_t count) {
    Arena *arena = scope->source->arena;
    for (size_t i = 0; i < count; i++) {
        Declaration declaration = read_declaration(arena, protos[i]);
        declaration.value = find(scope, or_empty(protos[i]->name));
        // A new value must not take the name, and with it a type that was not meant for it.
        if (!declaration.value)
            reserve_name(scope->graph->model, or_empty(protos[i]->name));
        PUSH(arena, scope->graph->value_info, declaration);
    }
}

void read_graph(Scope *scope, const GraphProto *proto) {
    Arena *arena = scope->source->arena;
    Graph *graph = scope->graph;
    graph->name = or_empty(proto->name);
    graph->origin = proto;
    for (size_t i = 0; i < proto->n_input; i++) {
        Declaration input = read_declaration(arena, proto->input[i]);
        input.value = define(scope, proto->input[i]->name, "an input");
        input.value->type = input.type;
        graph_add_input(graph, input);
    }
    read_initializers(scope, proto);
    read_nodes(scope, proto->node, proto->n_node);
    Declaration *outputs = NEW_ARRAY(arena, Declaration, proto->n_output);
    for (size_t i = 0; i < proto->n_output; i++) {
        outputs[i] = read_declaration(arena, proto->output[i]);
        outputs[i].value = resolve(scope, or_empty(proto->output[i]->name), "output");
    }
    graph_set_outputs(graph, outputs, proto->n_output);
    read_value_info(scope, proto->value_info, proto->n_value_info);
}

void read_function_body(Scope *scope, const FunctionProto *proto) {
    for (size_t i = 0; i < proto->n_input; i++)
        graph_add_input(scope->graph, declaration_for(define(scope, proto->input[i], "an input")));
    read_nodes(scope, proto->node, proto->n_node);
    Declaration *outputs = NEW_ARRAY(scope->source->arena, Declaration, proto->n_output);
    for (size_t i = 0; i < proto->n_output; i++)
        outputs[i] = declaration_for(resolve(scope, proto->output[i], "output"));
    graph_set_outputs(scope->graph, outputs, proto->n_output);
    read_value_info(scope, proto->value_info, proto->n_value_info);
}
