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
static bool may_be_dropped(const Use *use) {
    const Node *node = use->node;
    if (!node_output(node, 0) || node->outputs[0]->type.dtype != DTYPE_F32)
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
            (dropped < MAX_DROPPED && may_be_dropped(use) &&
             may_be_read_by(use->node->outputs[0], op_type, dropped + 1)))
            return true;
    return false;
}

// A Sum of one operand hides the cast from its users. An Identity would be removed first.
static void hide(Node *cast, const Model **before) {
    Model *model = cast->graph->model;
    if (*before == model)
        *before = model_clone(model->arena, model);
    node_interpose(cast, 0, op_node_new(cast->graph, cast, "Sum", 1, 1), "cast");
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

static void hide_if_captured(Node *cast, const Model **before) {
    bool is_captured = false;
    FOR_USES(use, cast->outputs[0])
        is_captured |= use->node->graph != cast->graph;
    if (is_captured && cast->outputs[0]->type.dtype == DTYPE_F32)
        hide(cast, before);
}

// onnxruntime folds a Cast of a half weight, but not a CastLike. A later step of its optimiser then
// fails if a subgraph reads the result.
static void avoid_weight_fusion_bug(Node *cast, const Model **before) {
    if (node_is(cast, "CastLike") && value_literal(node_input(cast, 0)))
        hide_if_captured(cast, before);
}

// onnxruntime merges two casts in a row, and may drop the first although a subgraph reads it.
static void avoid_cast_merging_bug(const Node *second, const Model **before) {
    Node *first = node_input(second, 0)->producer;
    if (first && node_is(first, "Cast"))
        hide_if_captured(first, before);
}

const Model *avoid_onnxruntime_bugs(Model *model, const Casts *casts) {
    const Model *before = model;
    for (size_t i = 0; i < casts->widenings.count; i++) {
        avoid_layer_norm_fusion_bug(casts->widenings.items[i], &before);
        avoid_weight_fusion_bug(casts->widenings.items[i], &before);
    }
    for (size_t i = 0; i < casts->narrowings.count; i++)
        avoid_cast_merging_bug(casts->narrowings.items[i], &before);
    // It may trip over a model's own cast in the result, though it did not in the original.
    FOR_ALL_NODES(node, model->graph)
        if (casts->count > 0 && op_has(node, OP_CONVERTS) && node_output(node, 0) &&
            node_input(node, 0)->type.dtype != DTYPE_F32)
            avoid_layer_norm_fusion_bug(node, &before);
    return before;
}
