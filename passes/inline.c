// Needs: a sorted model.
// Leaves: no calls of local functions, and no definitions of those that were called. Each inlined
// node remembers its call, and is named after it. Run the infer pass next.
#include <inttypes.h>

#include "ir/attribute.h"
#include "ir/clone.h"
#include "ir/edit.h"
#include "ir/schema.h"
#include "passes/passes.h"

// Functions that each call the next twice grow exponentially.
enum { MAX_NODES = 1 << 20 };

static void forget_copies(Cloner *cloner, Graph *body) {
    FOR_GRAPHS(graph, body) {
        for (size_t i = 0; i < graph->inputs.count; i++)
            cloner->copies[graph->inputs.items[i].value->id] = NULL;
        for (size_t i = 0; i < graph->initializers.count; i++)
            cloner->copies[graph->initializers.items[i]->id] = NULL;
        FOR_NODES(node, graph)
            for (size_t i = 0; i < node->output_count; i++)
                if (node->outputs[i])
                    cloner->copies[node->outputs[i]->id] = NULL;
    }
}

static const Attribute *argument_for(const char *name, const Node *call, const Function *function) {
    const Attribute *argument = attr_find(call, name);
    for (size_t i = 0; !argument && i < function->defaults.count; i++)
        if (same(function->defaults.items[i].name, name))
            argument = &function->defaults.items[i];
    return argument;
}

static void resolve_attributes(Node *node, const Node *call, const Function *function) {
    Model *model = node->graph->model;
    for (size_t i = node->attributes.count; i-- > 0;) {
        const Attribute formal = node->attributes.items[i];
        if (!formal.reference)
            continue;
        const Attribute *argument = argument_for(formal.reference, call, function);
        if (!argument) {
            attr_remove(node, formal.name);
            continue;
        }
        Arena *scratch = scratch_arena();
        size_t values = attribute_holds_graphs(argument) ? model->value_count : 0;
        Cloner cloner = {NEW_ARRAY(scratch, Value *, values), .prefix = ""};
        Attribute actual = clone_attribute(&cloner, *argument, model);
        actual.name = formal.name;
        attr_set(node, actual);
        arena_free(scratch);
    }
}

static void adopt_opset(Model *model, const Node *node, const Function *function) {
    int64_t inner = opset_version(&function->opsets, node->domain);
    int64_t outer = opset_version(&model->opsets, node->domain);
    if (inner && !outer)
        PUSH(model->arena, model->opsets, (Opset){node->domain, inner});
    else if (inner && schema_find(node->domain, node->op_type, inner) !=
                          schema_find(node->domain, node->op_type, outer))
        fail("its function uses %s from opset %" PRId64 ", which differs in the model's %" PRId64,
             node->op_type, inner, outer);
}

static void check_call(const Model *model, const Node *call, const Function *function) {
    for (const Node *outer = call->call; outer; outer = outer->call)
        if (model_function_for(model, outer) == function)
            fail("its function calls itself");
    if (call->input_count > function->body->inputs.count ||
        call->output_count > function->body->results->input_count)
        fail("it has more inputs or outputs than its function");
    if (model->node_count > MAX_NODES)
        fail_as(STATUS_UNSUPPORTED, "the functions expand to over %d nodes", MAX_NODES);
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

static void inline_call(Cloner *cloner, Node *call, const Function *function) {
    Graph *graph = call->graph;
    Model *model = graph->model;
    Subject subject;
    subject_open_node(&subject, call);
    check_call(model, call, function);
    cloner->prefix = arena_format(model->arena, "%s/", node_label(call));
    uint32_t first_new_value = model->value_count;
    const Node *end = copy_body(cloner, call, function->body)->next;
    for (Node *node = call->next; node != end; node = node_after(node, graph)) {
        node->call = call;
        resolve_attributes(node, call, function);
        adopt_opset(model, node, function);
    }
    for (size_t i = 0; i < function->body->value_info.count; i++) {
        Declaration declaration = function->body->value_info.items[i];
        declaration.value = declaration.value ? cloner->copies[declaration.value->id] : NULL;
        if (declaration.value && declaration.value->id > first_new_value)
            PUSH(model->arena, graph->value_info, declaration);
    }
    forget_copies(cloner, function->body);
    subject_close(&subject);
    node_remove(call);
}

// A function that nothing calls is the model's to keep, along with those that it calls.
static void drop_inlined_functions(Model *model, bool *inlined) {
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < model->functions.count; i++) {
            if (inlined[i])
                continue;
            FOR_ALL_NODES(node, model->functions.items[i].body) {
                const Function *callee = model_function_for(model, node);
                if (callee && inlined[callee - model->functions.items]) {
                    inlined[callee - model->functions.items] = false;
                    changed = true;
                }
            }
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < model->functions.count; i++)
        if (!inlined[i])
            model->functions.items[kept++] = model->functions.items[i];
    model->functions.count = kept;
}

size_t pass_inline(Model *model) {
    Arena *scratch = scratch_arena();
    Cloner cloner = {.copies = NEW_ARRAY(scratch, Value *, model->value_count)};
    bool *inlined = NEW_ARRAY(scratch, bool, model->functions.count);
    size_t calls = 0;
    FOR_ALL_NODES(node, model->graph) {
        const Function *function = model_function_for(model, node);
        if (function) {
            inline_call(&cloner, node, function);
            inlined[function - model->functions.items] = true;
            calls++;
        }
    }
    drop_inlined_functions(model, inlined);
    arena_free(scratch);
    return calls;
}
