// Reverse-mode differentiation: the driver of the operators' gradient rules (ops/gradient.h).
//
// Needs: a typed graph at the newest opset, with its precisions settled.
// Leaves: the backward pass after it, with dead nodes for the next pass to remove.
//
// A gradient has the type of its value, so a half node's backward nodes are half too, and a Cast's
// gradient is the opposite Cast. But the gradients of weights, and the sum over a value's users,
// are fp32.
#include "ops/gradient.h"
#include "passes/autodiff/steps.h"

typedef struct {
    TrainingDraft *draft;
    Arena *arena;
    const Routes *routes;
    // By value id, for the forward pass.
    const bool *is_behind_loss;
    bool *is_trained, *is_data; // whether it depends on a parameter, and on the batch
    Value **gradients;          // summed over the users that have been visited
} Driver;

Value *behind_copies(Value *value) {
    while (value->producer &&
           (op_has(value->producer, OP_CONVERTS) || node_is(value->producer, "Identity")))
        value = node_input(value->producer, 0);
    return value;
}

static bool any_output_in(const Node *node, const bool *set) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && set[node->outputs[i]->id])
            return true;
    return false;
}

// Goes through the inputs that take a gradient, and the values that the node's subgraphs capture.
// Puts them in the set if it `marks`, and returns whether any is there.
static bool visit_inputs(const Routes *routes, const Node *node, bool *set, bool marks) {
    const Value *through = straight_through(routes, node);
    if (through)
        return set[through->id] |= marks;
    bool found = false;
    for (size_t i = 0; i < node->input_count; i++)
        if (passes_gradient(routes, node, i))
            found |= set[node_input(node, i)->id] |= marks;
    for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));) {
        FOR_NODES(inner, subgraph)
            found |= visit_inputs(routes, inner, set, marks);
        found |= visit_inputs(routes, subgraph->results, set, marks);
    }
    return found;
}

static bool *behind_along(Arena *arena, const Model *model, const Routes *routes,
                          const Value *goal) {
    bool *is_behind = NEW_ARRAY(arena, bool, model->value_count);
    is_behind[goal->id] = true;
    for (const Node *node = model->graph->last; node; node = node->previous)
        if (any_output_in(node, is_behind))
            visit_inputs(routes, node, is_behind, true);
    return is_behind;
}

bool *values_behind(Arena *arena, const Model *model, const Value *goal) {
    Arena *scratch = scratch_arena();
    bool *is_behind = behind_along(arena, model, find_routes(scratch, model), goal);
    arena_free(scratch);
    return is_behind;
}

static void trace_dependence(const Driver *driver) {
    const TrainingDraft *draft = driver->draft;
    const Graph *graph = draft->model->graph;
    for (size_t i = 0; i < draft->training->parameters.count; i++)
        driver->is_trained[draft->parameters[i]->id] = true;
    for (size_t i = 0; i < graph->inputs.count; i++)
        driver->is_data[graph->inputs.items[i].value->id] =
            !driver->is_trained[graph->inputs.items[i].value->id];
    FOR_NODES(node, graph) {
        bool is_trained = visit_inputs(driver->routes, node, driver->is_trained, false),
             is_data = false;
        for (size_t i = 0; i < node->input_count; i++)
            is_data |= node_input(node, i) && driver->is_data[node_input(node, i)->id];
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i]) {
                driver->is_trained[node->outputs[i]->id] = is_trained;
                driver->is_data[node->outputs[i]->id] = is_data;
            }
    }
}

static DType gradient_type(const Driver *driver, const Value *value) {
    bool is_code = driver->routes->is_code[value->id];
    return driver->is_data[value->id] && !is_code ? value->type.dtype : DTYPE_F32;
}

static Value *kept_copy(const Driver *driver, const Node *node, Value *y) {
    if (y->type.dtype != DTYPE_F32 || node->provenance.is_exact)
        return y;
    FOR_USES(use, y)
        if (op_has(use->node, OP_CONVERTS) && dtype_in(use->node->outputs[0]->type.dtype, HALVES) &&
            driver->is_behind_loss[use->node->outputs[0]->id])
            return use->node->outputs[0];
    return y;
}

static Backward backward_new(const Driver *driver, Node *node) {
    size_t ports = MAX(node->input_count, OP_PORTS);
    Backward b = {node, NEW_ARRAY(driver->arena, Value *, ports), node->outputs[0],
                  .output_gradients = NEW_ARRAY(driver->arena, Value *, node->output_count),
                  .operands = NEW_ARRAY(driver->arena, InputGradient, ports)};
    for (size_t i = 0; i < node->input_count; i++) {
        Value *x = b.x[i] = node_input(node, i);
        if (x)
            b.operands[i] = (InputGradient){passes_gradient(driver->routes, node, i) &&
                                                driver->is_trained[x->id],
                                            gradient_type(driver, x)};
    }
    for (size_t k = 0; k < node->output_count; k++) {
        const Value *y = node->outputs[k];
        if (y && driver->gradients[y->id])
            b.output_gradients[k] =
                emit_cast(&b, driver->gradients[y->id], gradient_type(driver, y));
    }
    if (b.y) { // a recurrent layer may give its final state alone
        b.dy = take_gradient(&b, 0);
        b.kept_y = kept_copy(driver, node, b.y);
    }
    return b;
}

static void collect(const Driver *driver, Backward *b, size_t outputs) {
    const Node *node = b->node;
    for (size_t k = 0; k < outputs; k++)
        if (b->output_gradients[k])
            fail_as(STATUS_UNSUPPORTED, "there is no gradient rule for output '%s'",
                    node->outputs[k]->name);
    for (size_t i = 0; i < node->input_count; i++) {
        Value *gradient = b->operands[i].gradient;
        if (wants(b, i) && !gradient)
            fail_as(STATUS_UNSUPPORTED, "there is no gradient rule for input '%s'", b->x[i]->name);
        if (!gradient)
            continue;
        Value **total = &driver->gradients[b->x[i]->id];
        *total = *total ? EMIT(b, "Add", *total, gradient) : gradient;
    }
}

static void differentiate_node(const Driver *driver, Node *node) {
    Subject subject;
    subject_open_node(&subject, node);
    if (!node->def || !node->def->gradient)
        fail_as(STATUS_UNSUPPORTED, "there is no gradient rule for this operator; freeze the "
                                    "weights that it depends on to train the rest");
    Backward b = backward_new(driver, node);
    size_t outputs = node->output_count; // the rule may add some
    node->def->gradient(&b);
    collect(driver, &b, outputs);
    subject_close(&subject);
}

static bool is_reached(const Driver *driver, const Node *node) {
    for (size_t k = 0; k < node->output_count; k++)
        if (node->outputs[k] && driver->gradients[node->outputs[k]->id])
            return true;
    return false;
}

static void note_straight_through(const Driver *driver, const Node *end) {
    const Node *first = NULL;
    size_t count = 0;
    for (const Node *node = end; node; node = node->previous)
        if (hides_rounding(node) && is_reached(driver, node)) {
            first = node;
            count++;
        }
    if (count == 1)
        ADD_NOTE(driver->draft->arena, driver->draft->training,
                 "the gradient passes straight through the rounding at node '%s'",
                 node_label(first));
    else if (count)
        ADD_NOTE(driver->draft->arena, driver->draft->training,
                 "gradients pass straight through the rounding at %zu nodes, such as '%s'", count,
                 node_label(first));
}

Value **differentiate(TrainingDraft *draft, Value *value, Value *gradient) {
    Arena *scratch = scratch_arena();
    uint32_t count = draft->model->value_count;
    const Routes *routes = laid_routes(scratch, draft->model);
    Driver driver = {draft,
                     scratch,
                     routes,
                     behind_along(scratch, draft->model, routes, value),
                     NEW_ARRAY(scratch, bool, count),
                     NEW_ARRAY(scratch, bool, count),
                     NEW_ARRAY(scratch, Value *, count)};
    trace_dependence(&driver);
    driver.gradients[value->id] = gradient;
    for (Node *node = gradient->producer->previous; node; node = node->previous)
        if (is_reached(&driver, node))
            differentiate_node(&driver, node);
    note_straight_through(&driver, gradient->producer->previous);

    Backward b = {gradient->producer};
    Value **gradients = NEW_ARRAY(draft->arena, Value *, draft->training->parameters.count);
    for (size_t i = 0; i < draft->training->parameters.count; i++) {
        Value *parameter = draft->parameters[i], *sum = driver.gradients[parameter->id];
        gradients[i] = sum ? emit_cast(&b, sum, DTYPE_F32) : emit_zeros(&b, parameter, DTYPE_F32);
    }
    remove_routes(draft->model);
    arena_free(scratch);
    return gradients;
}
