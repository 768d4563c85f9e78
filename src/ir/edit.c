#include "ir/edit.h"

Model *model_new(Arena *arena) {
    Model *model = NEW(arena, Model);
    model->arena = arena;
    model->graph = graph_new(model, "main");
    return model;
}

static Node *unlinked_node(Graph *graph, const char *op_type) {
    Node *node = NEW(graph->model->arena, Node);
    node->id = graph->model->node_count++;
    node->name = node->domain = node->overload = "";
    node->op_type = op_type;
    node->graph = graph;
    return node;
}

Graph *graph_new(Model *model, const char *name) {
    Graph *graph = NEW(model->arena, Graph);
    graph->id = model->graph_count++;
    graph->model = model;
    graph->name = name;
    graph->results = unlinked_node(graph, "graph outputs");
    return graph;
}

void reserve_name(Model *model, const char *name) {
    map_put(model->arena, &model->names, name, model);
}

const char *fresh_name(Model *model, const char *wanted) {
    const char *name = wanted;
    // Counting on from the number of names makes the first try succeed, however often one recurs.
    for (size_t number = model->names.count; map_get(&model->names, name); number++)
        name = arena_format(model->arena, "%s_%zu", wanted, number);
    reserve_name(model, name);
    return name;
}

Value *value_new(Graph *graph, const char *name) {
    Value *value = NEW(graph->model->arena, Value);
    value->id = graph->model->value_count++;
    value->name = name;
    value->type = UNKNOWN_TYPE;
    value->graph = graph;
    reserve_name(graph->model, name);
    return value;
}

Value *value_derived(Graph *graph, const Value *like, const char *suffix, Type type) {
    const char *wanted = arena_format(graph->model->arena, "%s_%s", like->name, suffix);
    Value *value = value_new(graph, fresh_name(graph->model, wanted));
    value->type = type;
    return value;
}

Declaration declaration_for(Value *value) {
    return (Declaration){.value = value, .type = value->type, .rank = -1};
}

void graph_add_input(Graph *graph, Declaration declaration) {
    declaration.value->is_input = true;
    PUSH(graph->model->arena, graph->inputs, declaration);
}

void graph_add_initializer(Graph *graph, Value *value, const Literal *literal) {
    value->initializer = literal;
    value->producer = NULL;
    value->type = tensor_type(literal->dtype);
    PUSH(graph->model->arena, graph->initializers, value);
}

Value *initializer_derived(Graph *graph, const Value *like, const char *suffix,
                           const Literal *literal) {
    Value *value = value_derived(graph, like, suffix, UNKNOWN_TYPE);
    graph_add_initializer(graph, value, literal);
    return value;
}

void graph_prune_inputs(Graph *graph) {
    size_t kept = 0;
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].value->is_input)
            graph->inputs.items[kept++] = graph->inputs.items[i];
    graph->inputs.count = kept;
}

void graph_prune_values(Graph *graph) {
    size_t kept = 0;
    for (size_t i = 0; i < graph->initializers.count; i++)
        if (graph->initializers.items[i]->initializer)
            graph->initializers.items[kept++] = graph->initializers.items[i];
    graph->initializers.count = kept;
    kept = 0;
    for (size_t i = 0; i < graph->value_info.count; i++) {
        const Value *value = graph->value_info.items[i].value;
        if (!value || value->producer || value->initializer || value->is_input)
            graph->value_info.items[kept++] = graph->value_info.items[i];
    }
    graph->value_info.count = kept;
}

static void link_use(Use *use, Value *value) {
    if (use->value) {
        *use->link = use->next;
        if (use->next)
            use->next->link = use->link;
    }
    use->value = value;
    if (value) {
        use->next = value->uses;
        if (use->next)
            use->next->link = &use->next;
        use->link = &value->uses;
        value->uses = use;
    }
}

void use_set(Use *use, Value *value) {
    link_use(use, value);
    if (use_is_graph_output(use))
        use->node->graph->outputs[use_index(use)].value = value;
}

void value_replace_uses(Value *old, Value *replacement) {
    while (old != replacement && old->uses)
        use_set(old->uses, replacement);
}

void node_truncate_inputs(Node *node, size_t count) {
    while (node->input_count > count)
        link_use(&node->inputs[--node->input_count], NULL);
}

static void grow_inputs(Node *node, size_t count) {
    Use *inputs = NEW_ARRAY(node->graph->model->arena, Use, count);
    for (size_t i = 0; i < count; i++) {
        inputs[i].node = node;
        link_use(&inputs[i], node_input(node, i));
    }
    node_truncate_inputs(node, 0);
    node->inputs = inputs;
    node->input_count = count;
}

// A list of outputs has room up to a power of two, so adding them one by one takes linear time.
static size_t room_for(size_t count) {
    size_t room = count > 0;
    while (room < count)
        room *= 2;
    return room;
}

static void grow_outputs(Node *node, size_t count) {
    Value **outputs = count > room_for(node->output_count)
                          ? NEW_ARRAY(node->graph->model->arena, Value *, room_for(count))
                          : node->outputs;
    for (size_t i = outputs == node->outputs ? node->output_count : 0; i < count; i++)
        outputs[i] = node_output(node, i);
    node->outputs = outputs;
    node->output_count = count;
}

void node_set_input(Node *node, size_t i, Value *value) {
    if (i >= node->input_count)
        grow_inputs(node, i + 1);
    use_set(&node->inputs[i], value);
}

void node_set_output(Node *node, size_t i, Value *value) {
    if (i >= node->output_count)
        grow_outputs(node, i + 1);
    if (node->outputs[i] && node->outputs[i]->producer == node)
        node->outputs[i]->producer = NULL;
    node->outputs[i] = value;
    if (value)
        value->producer = node;
}

Value *node_interpose(Node *node, size_t i, Node *next, const char *suffix) {
    Value *result = node->outputs[i];
    node_set_output(node, i, value_derived(node->graph, result, suffix, result->type));
    node_set_input(next, 0, node->outputs[i]);
    node_set_output(next, 0, result);
    return node->outputs[i];
}

void graph_set_outputs(Graph *graph, const Declaration *outputs, size_t count) {
    graph->outputs = arena_copy(graph->model->arena, outputs, count, sizeof *outputs);
    grow_inputs(graph->results, count);
    for (size_t i = 0; i < count; i++)
        link_use(&graph->results->inputs[i], outputs[i].value);
}

static void link_node(Node *node, Node *previous) {
    Node **from_left = previous ? &previous->next : &node->graph->first;
    node->previous = previous;
    node->next = *from_left;
    *(node->next ? &node->next->previous : &node->graph->last) = node;
    *from_left = node;
}

// The node keeps its own links, so that a walk can step off it.
static void unlink_node(Node *node) {
    *(node->previous ? &node->previous->next : &node->graph->first) = node->next;
    *(node->next ? &node->next->previous : &node->graph->last) = node->previous;
}

Node *node_new(Graph *graph, Node *previous, const char *op_type, size_t inputs, size_t outputs) {
    Node *node = unlinked_node(graph, op_type);
    grow_inputs(node, inputs);
    grow_outputs(node, outputs);
    link_node(node, previous);
    return node;
}

void node_move(Node *node, Node *previous) {
    if (node == previous)
        return;
    unlink_node(node);
    link_node(node, previous);
}

static void drop_uses(Node *node) {
    node_truncate_inputs(node, 0);
    for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));) {
        FOR_NODES(inner, subgraph)
            drop_uses(inner);
        drop_uses(subgraph->results);
    }
}

void node_remove(Node *node) {
    drop_uses(node);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->producer == node)
            node->outputs[i]->producer = NULL;
    unlink_node(node);
}
