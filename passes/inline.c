// Needs: a sorted model.
// Leaves: no calls of local functions, and no definitions of those that were called. Each inlined
// node remembers its call, and is named after it. Run the infer pass next.
#include <inttypes.h>

#include "base/budget.h"
#include "base/limits.h"
#include "ir/attribute.h"
#include "ir/clone.h"
#include "ir/edit.h"
#include "ir/schema.h"
#include "ir/verify.h"
#include "passes/passes.h"

typedef struct {
    Model *model;
    Arena *scratch;
    VEC(Value *) copies; // for a Cloner. All null between uses
    // The sizes at which the expansion is refused.
    size_t most_nodes, most_memory;
    int64_t room_for_constants;
} Inliner;

static Cloner cloner_for(Inliner *inliner, const char *prefix) {
    while (inliner->copies.count <= inliner->model->value_count)
        PUSH(inliner->scratch, inliner->copies, NULL);
    return (Cloner){inliner->copies.items, prefix};
}

static void check_growth(const Inliner *inliner) {
    budget_check();
    if (inliner->model->node_count > inliner->most_nodes)
        fail_as(STATUS_UNSUPPORTED, "the functions expand to over %d nodes", MAX_INLINED_NODES);
    if (arena_size(inliner->model->arena) > inliner->most_memory)
        fail_as(STATUS_UNSUPPORTED, "the functions expand to over %d MiB", MAX_INLINED_MIB);
    if (inliner->room_for_constants < 0)
        fail_as(STATUS_UNSUPPORTED, "the functions' calls repeat over %d GiB of constants",
                MAX_INLINED_CONSTANTS_GIB);
}

static int64_t attribute_size(const Attribute *attribute) {
    size_t size = attribute->count * sizeof(int64_t);
    bool holds_strings = attribute->kind == ATTR_STRING || attribute->kind == ATTR_STRINGS;
    for (size_t i = 0; i < attribute->count; i++)
        if (holds_strings)
            size += attribute->strings[i].size;
        else if (attribute_holds_tensors(attribute))
            size += attribute->tensors[i]->bytes.size;
        else
            break;
    return (int64_t)size;
}

// The bytes that a copy of the node shares with it, but a file would hold twice.
static int64_t constants_size(const Node *node) {
    int64_t size = 0;
    for (size_t i = 0; i < node->attributes.count; i++)
        size += attribute_size(&node->attributes.items[i]);
    for (const Graph *graph = NULL; (graph = node_subgraph_after(node, graph));)
        for (size_t i = 0; i < graph->initializers.count; i++)
            size += (int64_t)graph->initializers.items[i]->initializer->bytes.size;
    return size;
}

static void forget_copies(Cloner *cloner, Graph *body) {
    Arena *scratch = scratch_arena();
    FOR_GRAPHS(graph, body) {
        GraphValues values = graph_values(scratch, graph);
        for (size_t i = 0; i < values.count; i++)
            cloner->copies[values.items[i]->id] = NULL;
    }
    arena_free(scratch);
}

static const Attribute *argument_for(const char *name, const Node *call, const Function *function) {
    const Attribute *argument = attr_find(call, name);
    for (size_t i = 0; !argument && i < function->defaults.count; i++)
        if (same(function->defaults.items[i].name, name))
            argument = &function->defaults.items[i];
    return argument;
}

static void resolve_attributes(Inliner *inliner, Node *node, const Node *call,
                               const Function *function) {
    for (size_t i = node->attributes.count; i-- > 0;) {
        const Attribute formal = node->attributes.items[i];
        if (!formal.reference)
            continue;
        const Attribute *argument = argument_for(formal.reference, call, function);
        if (!argument) {
            attr_remove(node, formal.name);
            continue;
        }
        Cloner cloner = cloner_for(inliner, "");
        Attribute actual = clone_attribute(&cloner, *argument, inliner->model);
        for (size_t j = 0; attribute_holds_graphs(argument) && j < argument->count; j++)
            forget_copies(&cloner, argument->graphs[j]);
        actual.name = formal.name;
        attr_set(node, actual);
        check_growth(inliner);
    }
}

static void adopt_opset(Model *model, const Node *node, const Function *function) {
    int64_t inner = opset_version(&function->opsets, node->domain);
    int64_t outer = opset_version(&model->opsets, node->domain);
    if (inner && !outer)
        opsets_add(model->arena, &model->opsets, (Opset){node->domain, inner});
    else if (inner && schema_find(node->domain, node->op_type, inner) !=
                          schema_find(node->domain, node->op_type, outer))
        fail("its function uses %s from opset %" PRId64 ", which differs in the model's %" PRId64,
             node->op_type, inner, outer);
}

// A call may lie within another of its function without recursion, in a graph given as an argument.
static void check_depth(const Model *model, const Node *call, const Function *function) {
    int depth = 1;
    for (const Node *outer = call->call; outer; outer = outer->call)
        depth++;
    if (depth <= MAX_CALL_DEPTH && strlen(node_label(call)) <= MAX_CALL_NAME)
        return;
    for (const Node *outer = call->call; outer; outer = outer->call)
        if (model_function_for(model, outer) == function)
            fail("its function calls itself");
    if (depth > MAX_CALL_DEPTH)
        fail_as(STATUS_UNSUPPORTED, "calls of functions are nested over %d deep", MAX_CALL_DEPTH);
    fail_as(STATUS_UNSUPPORTED, "the call's name is over %d bytes long", MAX_CALL_NAME);
}

static void check_subgraphs(const Node *node) {
    if (!node_subgraph_after(node, NULL))
        return;
    int depth = 0;
    for (const Node *owner = node; owner; owner = owner->graph->owner)
        depth++;
    check_graph_depth(depth);
    check_subgraph_count(node);
}

// Copies the body to just after the call, where it defines the call's outputs. Returns its end.
static Node *copy_body(Cloner *cloner, Node *call, const Graph *body) {
    Value *omitted = value_new(call->graph, "");
    for (size_t i = 0; i < body->inputs.count; i++)
        cloner->copies[body->inputs.items[i].value->id] =
            node_input(call, i) ? node_input(call, i) : omitted;
    for (size_t i = 0; i < call->output_count; i++) {
        Value **result = &cloner->copies[node_input(body->results, i)->id];
        *result = *result ? *result : call->outputs[i];
    }
    Node *last = clone_nodes(cloner, body, call->graph, call);
    for (size_t i = 0; i < call->output_count; i++) {
        Value *result = cloner->copies[node_input(body->results, i)->id];
        if (call->outputs[i] && call->outputs[i] != result) { // an input, or returned twice
            last = node_new(call->graph, last, "Identity", 1, 1);
            node_set_input(last, 0, result);
            node_set_output(last, 0, call->outputs[i]);
        }
    }
    value_replace_uses(omitted, NULL);
    return last;
}

static void inline_call(Inliner *inliner, Node *call, const Function *function) {
    Graph *graph = call->graph;
    Model *model = graph->model;
    Subject subject;
    subject_open_node(&subject, call);
    check_depth(model, call, function);
    if (call->input_count > function->body->inputs.count ||
        call->output_count > function->body->results->input_count)
        fail("it has more inputs or outputs than its function");
    Cloner cloner = cloner_for(inliner, arena_format(model->arena, "%s/", node_label(call)));
    uint32_t first_new_value = model->value_count;
    const Node *end = copy_body(&cloner, call, function->body)->next;
    for (size_t i = 0; i < function->body->value_info.count; i++) {
        Declaration declaration = function->body->value_info.items[i];
        declaration.value = declaration.value ? cloner.copies[declaration.value->id] : NULL;
        if (declaration.value && declaration.value->id > first_new_value)
            PUSH(model->arena, graph->value_info, declaration);
    }
    forget_copies(&cloner, function->body);
    for (Node *node = call->next; node != end; node = node_after(node, graph)) {
        node->call = call;
        resolve_attributes(inliner, node, call, function);
        check_subgraphs(node);
        adopt_opset(model, node, function);
        inliner->room_for_constants -= constants_size(node);
    }
    check_growth(inliner);
    subject_close(&subject);
    node_remove(call);
}

// A function that nothing calls is the model's to keep, along with those that it calls.
static void drop_inlined_functions(Arena *scratch, Model *model, bool *inlined) {
    VEC(const Function *) pending = {0};
    for (size_t i = 0; i < model->functions.count; i++)
        if (!inlined[i])
            PUSH(scratch, pending, &model->functions.items[i]);
    while (pending.count > 0) {
        const Graph *body = pending.items[--pending.count]->body;
        FOR_ALL_NODES(node, body) {
            const Function *callee = model_function_for(model, node);
            if (callee && inlined[callee - model->functions.items]) {
                inlined[callee - model->functions.items] = false;
                PUSH(scratch, pending, callee);
            }
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < model->functions.count; i++)
        if (!inlined[i])
            model->functions.items[kept++] = model->functions.items[i];
    model->functions.count = kept;
    model_index_functions(model);
}

size_t pass_inline(Model *model) {
    Inliner inliner = {model, scratch_arena(), .most_nodes = model->node_count + MAX_INLINED_NODES,
                       .most_memory = arena_size(model->arena) + MIB(MAX_INLINED_MIB),
                       .room_for_constants = GIB(MAX_INLINED_CONSTANTS_GIB)};
    for (size_t i = 0; i < model->functions.count; i++)
        FOR_ALL_NODES(node, model->functions.items[i].body)
            inliner.room_for_constants += constants_size(node);
    bool *inlined = NEW_ARRAY(inliner.scratch, bool, model->functions.count);
    size_t calls = 0;
    FOR_ALL_NODES(node, model->graph) {
        const Function *function = model_function_for(model, node);
        if (function) {
            inline_call(&inliner, node, function);
            inlined[function - model->functions.items] = true;
            calls++;
        }
    }
    drop_inlined_functions(inliner.scratch, model, inlined);
    arena_free(inliner.scratch);
    return calls;
}
