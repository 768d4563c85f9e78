// Ways around onnxruntime's optimiser, where it would reject a valid model.
#include "ir/clone.h"
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/precision/precision.h"

// Longer chains do not occur, and the bound keeps the search cheap.
enum { MAX_DROPPED = 4 };

static bool is_scalar_constant(const Value *value) {
    const Literal *literal = value ? value_literal_behind(value) : NULL;
    return literal && literal->count == 1;
}

// Whether the node may do nothing to this operand, as x * 1 does, in which case the optimiser
// drops it. Telling for sure would take shapes.
static bool may_be_dropped(const Use *use, DTypeSet dtypes) {
    const Node *node = use->node;
    if (!node_output(node, 0) || !dtype_in(node->outputs[0]->type.dtype, dtypes))
        return false;
    if (op_has(node, OP_REARRANGES | OP_CONVERTS) || node_is(node, "Dropout") ||
        node_is(node, "Slice"))
        return use_index(use) == 0;
    return op_has(node, OP_ELEMENTWISE) && op_class(node) == CLASS_FOLLOW &&
           node->input_count == 2 && is_scalar_constant(node_input(node, use_index(use) == 0));
}

static bool may_be_read_by(const Value *value, const char *op_type, int dropped) {
    FOR_USES(use, value)
        if (node_is(use->node, op_type) ||
            (dropped < MAX_DROPPED &&
             may_be_dropped(use, ONLY(DTYPE_F32) | ONLY(value->type.dtype)) &&
             may_be_read_by(use->node->outputs[0], op_type, dropped + 1)))
            return true;
    return false;
}

static void keep_original(Model *model, const Model **before) {
    if (*before == model)
        *before = model_clone(model->arena, model);
}

// A Sum of one operand hides the node from its users. An Identity would be removed first.
static void hide(Node *node, const Model **before) {
    keep_original(node->graph->model, before);
    node_interpose(node, 0, op_node_new(node->graph, node, "Sum", 1, 1),
                   op_has(node, OP_CONVERTS) ? "cast" : "hidden");
}

// onnxruntime fuses a spelled-out LayerNorm together with the Cast before it, and so gives
// LayerNormalization a half input beside fp32 weights, which opset 17 forbids.
static void avoid_layer_norm_fusion_bug(Node *cast, const Model **before) {
    const Value *wide = cast->outputs[0];
    if (opset_version(&cast->graph->model->opsets, "") < 17 || wide->type.dtype != DTYPE_F32 ||
        !may_be_read_by(wide, "ReduceMean", 0) || !may_be_read_by(wide, "Sub", 0))
        return;
    hide(cast, before);
}

// onnxruntime 1.24 fuses a spelled-out norm after it has put a Cast on Pow's fp16 exponent, and
// then finds no place for that operand.
static void avoid_exponent_fusion_bug(Node *power, const Model **before) {
    if (node_is(power, "Pow") && node_input(power, 1)->type.dtype == DTYPE_F16 &&
        may_be_read_by(power->outputs[0], "ReduceMean", 0))
        hide(power, before);
}

// onnxruntime 1.24 folds and merges a Cast of a half tensor, but not always a CastLike. A later
// step of its optimiser then crashes on it.
static void avoid_cast_like_bug(Node *cast, const Model **before) {
    if (!node_is(cast, "CastLike") || !node_output(cast, 0) ||
        !dtype_in(node_input(cast, 0)->type.dtype, HALVES))
        return;
    DType dtype = cast->outputs[0]->type.dtype;
    if (!dtype_in(dtype, MIXED_FLOATS))
        return;
    keep_original(cast->graph->model, before);
    Node *plain = cast_new(cast->graph, cast, node_input(cast, 0), dtype);
    plain->name = cast->name;
    node_remove(cast); // but left as it is, for the plan
    node_set_output(plain, 0, cast->outputs[0]);
}

// onnxruntime merges two casts in a row, and may drop the first although a subgraph reads it.
static void avoid_cast_merging_bug(const Node *second, const Model **before) {
    Node *first = node_input(second, 0)->producer;
    if (!first || !node_is(first, "Cast") || first->outputs[0]->type.dtype != DTYPE_F32)
        return;
    bool is_captured = false;
    FOR_USES(use, first->outputs[0])
        is_captured |= use->node->graph != first->graph;
    if (is_captured)
        hide(first, before);
}

// The subgraph of a node of `graph` that holds the use, at any depth; null if `graph` itself does.
static Graph *capturing_graph(const Use *use, const Graph *graph) {
    Graph *inner = use->node->graph;
    while (inner != graph && inner->owner->graph != graph)
        inner = inner->owner->graph;
    return inner == graph ? NULL : inner;
}

// The first subgraph that reads the cast's result, of a node whose subgraphs read its operand too.
static Graph *graph_seeing_both_sides(const Node *cast) {
    const Node *searched = NULL;
    FOR_USES(result, cast->outputs[0]) {
        Graph *reader = capturing_graph(result, cast->graph);
        if (!reader || reader->owner == searched)
            continue;
        searched = reader->owner;
        FOR_USES(use, node_input(cast, 0))
            if (use->node != searched && node_ancestor_in(use->node, cast->graph) == searched)
                return reader;
    }
    return NULL;
}

static void repeat_in_branch(const Node *cast, Graph *branch) {
    Value *result = cast->outputs[0];
    Value *own = cast_new(branch, NULL, node_input(cast, 0), result->type.dtype)->outputs[0];
    for (Use *use = result->uses, *next; use; use = next) {
        next = use->next;
        if (capturing_graph(use, cast->graph) == branch)
            use_set(use, own);
    }
}

// onnxruntime asks of every Cast whether it could be removed, and logs a warning if a subgraph sees
// both its sides, as a merged decoder's does with its cache. In a branch the Cast costs nothing
// more, but in a loop it would run again and again, and a weight would be held once for each
// branch.
static void avoid_captured_cast_warning(Node *cast, const Model **before) {
    for (Graph *reader; (reader = graph_seeing_both_sides(cast));) {
        if (!node_is(reader->owner, "If") || value_literal(node_input(cast, 0))) {
            hide(cast, before);
            return;
        }
        keep_original(cast->graph->model, before);
        repeat_in_branch(cast, reader);
        if (!cast->outputs[0]->uses)
            node_remove(cast);
    }
}

const Model *avoid_onnxruntime_bugs(Model *model, const Casts *casts) {
    const Model *before = model;
    for (size_t i = 0; i < casts->widenings.count; i++)
        avoid_layer_norm_fusion_bug(casts->widenings.items[i], &before);
    FOR_ALL_NODES(node, model->graph)
        if (casts->count > 0 || casts->widenings.count > 0)
            avoid_cast_like_bug(node, &before);
    for (size_t i = 0; i < casts->narrowings.count; i++)
        avoid_cast_merging_bug(casts->narrowings.items[i], &before);
    // It may trip over a model's own cast in the result, though it did not in the original.
    FOR_ALL_NODES(node, model->graph)
        if (casts->count > 0 && op_has(node, OP_CONVERTS) && node_output(node, 0) &&
            node_input(node, 0)->type.dtype != DTYPE_F32)
            avoid_layer_norm_fusion_bug(node, &before);
    FOR_ALL_NODES(node, model->graph)
        avoid_exponent_fusion_bug(node, &before);
    FOR_ALL_NODES(node, model->graph)
        if (casts->count > 0 && node_is(node, "Cast") && node_output(node, 0))
            avoid_captured_cast_warning(node, &before);
    return before;
}

// onnxruntime 1.24 takes every fp16 initializer for a constant, and crashes on one that is a
// default. All the weights go, or the rest would no longer count as weights.
bool unlist_half_weights(Model *model) {
    Graph *graph = model->graph;
    bool lists_weights = model->ir_version >= 4 && lists_weights_as_inputs(model), any = false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        any |= default_is_weight(input, lists_weights) && input->type.dtype == DTYPE_F16;
    }
    for (size_t i = 0; any && i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        input->is_input = !default_is_weight(input, true);
    }
    graph_prune_inputs(graph);
    return any;
}
