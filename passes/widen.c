// The one half wrapper. Needs a typed, folded model. Leaves fp32 at every node whose kernel does
// not take half types, with explicit Casts between, and dead Casts for the next pass to remove.
//
// A widened node computes an fp32 twin of each half result, and a Cast rounds that to the result.
// When strict, users widen the rounded value again. Otherwise they read the twin, so the rounding
// runs only if something needs the real half.
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/evaluate.h"
#include "passes/passes.h"

// Other forms of a value, made on demand.
typedef struct {
    Value *twin;       // of a half value, in fp32
    bool is_unrounded; // the twin came first, and is more precise
    Value *held;       // of a widened weight, in the half type that holds it
} Forms;

typedef struct {
    bool strict;
    HalfWeights *half_weights;
    Forms *forms; // by value id, for the values that the pass began with
} Widener;

static bool is_half(const Value *value) {
    return value && dtype_in(value->type.dtype, HALVES);
}

static const Literal *large_constant(const Value *value) {
    const Literal *literal = value && !value->is_input ? value->initializer : NULL;
    return literal && literal->count >= LARGE_CONSTANT && !literal->sparse_values ? literal : NULL;
}

static Value *retyped_constant(Value *value, DType dtype) {
    Graph *graph = value->graph;
    Value *retyped = value_derived(graph, value, dtype_name(dtype), tensor_type(dtype));
    graph_add_initializer(graph, retyped,
                          literal_retyped(graph->model->arena, value->initializer, dtype));
    return retyped;
}

static Value *twin_of(Widener *widener, Value *value) {
    Forms *forms = &widener->forms[value->id];
    if (!forms->twin)
        forms->twin = value->initializer && !value->is_input
                          ? retyped_constant(value, DTYPE_F32)
                          : cast_new(value->graph, value->producer, value, DTYPE_F32)->outputs[0];
    return forms->twin;
}

// A large constant in its half type, if it has or is held in one.
static Value *as_half_weight(Widener *widener, Value *value) {
    const Literal *literal = large_constant(value);
    if (!literal || !literal_is_widened(literal))
        return literal && is_half(value) ? value : NULL;
    Forms *forms = &widener->forms[value->id];
    if (!forms->held)
        forms->held = retyped_constant(value, literal->held_as);
    return forms->held;
}

static void set_unrounded(Widener *widener, const Value *value, Value *twin) {
    if (!widener->strict)
        widener->forms[value->id] = (Forms){.twin = twin, .is_unrounded = true};
}

static bool has_unrounded(const Widener *widener, const Value *value) {
    return is_half(value) && widener->forms[value->id].is_unrounded;
}

// Makes the node compute output `i` in another type, and casts that to the value that it was.
static Value *compute_as(Node *node, size_t i, DType dtype) {
    Value *result = node->outputs[i];
    Value *computed = value_derived(node->graph, result, dtype_name(dtype), tensor_type(dtype));
    node_set_output(node, i, computed);
    Node *cast = op_node_new(node->graph, node, "Cast", 1, 1);
    attr_set_int(cast, "to", result->type.dtype);
    node_set_input(cast, 0, computed);
    node_set_output(cast, 0, result);
    return computed;
}

static void widen_node(Widener *widener, Node *node) {
    InputSet weights = widener->half_weights(node);
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node_input(node, i);
        Value *weight = input_in(i, weights) ? as_half_weight(widener, input) : NULL;
        if (weight) {
            node_set_input(node, i, weight);
            node->schema = NULL; // none allows half weights with fp32 activations
        } else if (is_half(input)) {
            node_set_input(node, i, twin_of(widener, input));
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const Value *result = node->outputs[i];
        if (is_half(result))
            set_unrounded(widener, result, compute_as(node, i, DTYPE_F32));
    }
}

static void bypass_cast(Widener *widener, Node *cast) {
    Value *from = node_input(cast, 0), *to = cast->outputs[0];
    if (has_unrounded(widener, from)) {
        from = twin_of(widener, from);
        node_set_input(cast, 0, from);
    }
    if (from->type.dtype == DTYPE_F32 && to->type.dtype == DTYPE_F32)
        value_replace_uses(to, from);
    else if (from->type.dtype == DTYPE_F32 && is_half(to))
        set_unrounded(widener, to, from);
    else if (is_half(to) && !widener->strict)
        set_unrounded(widener, to, cast_new(cast->graph, cast, from, DTYPE_F32)->outputs[0]);
}

// Moving halves is exact and cheap, so a mover is widened only to save a rounding.
static bool moves_unrounded(const Widener *widener, const Node *node) {
    bool found = false;
    for (size_t i = 0; i < node->input_count; i++)
        found |= has_unrounded(widener, node_input(node, i));
    return found && op_has(node, OP_MOVES) && op_can_run_early(node);
}

// Whether the node picks all its results from a widened weight, as an embedding's Gather does.
static bool reads_widened_table(const Node *node) {
    const Literal *table = large_constant(node_input(node, 0));
    if (!table || !literal_is_widened(table) || input_in(0, node->def->exact_inputs) ||
        node->output_count != 1 || !op_can_run_early(node))
        return false;
    for (size_t i = 1; i < node->input_count; i++)
        if (node_input(node, i) && dtype_in(node_input(node, i)->type.dtype, FLOATS))
            return false;
    return true;
}

static void visit(Widener *widener, Node *node) {
    if (!op_takes_half(node) || moves_unrounded(widener, node)) {
        widen_node(widener, node);
    } else if (node_is(node, "Cast")) {
        bypass_cast(widener, node);
    } else if (op_has(node, OP_SHAPE_ONLY)) {
        if (has_unrounded(widener, node_input(node, 0)))
            node_set_input(node, 0, twin_of(widener, node_input(node, 0)));
    } else if (op_has(node, OP_MOVES) && reads_widened_table(node)) {
        Value *table = as_half_weight(widener, node_input(node, 0));
        node_set_input(node, 0, table);
        compute_as(node, 0, table->type.dtype);
    }
}

void pass_widen(Model *model, bool strict, HalfWeights *half_weights) {
    Arena *scratch = scratch_arena();
    Widener widener = {strict, half_weights, NEW_ARRAY(scratch, Forms, model->value_count)};
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (node->id < first_new_node && !op_missing(scratch, node))
            visit(&widener, node);
    arena_free(scratch);
    model_verify(model, "widening");
}
