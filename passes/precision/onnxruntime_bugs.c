// Ways around onnxruntime's optimiser, where it would reject a valid model.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/precision/steps.h"

static bool is_read_by(const Value *value, const char *op_type) {
    FOR_USES(use, value)
        if (node_is(use->node, op_type))
            return true;
    return false;
}

// onnxruntime fuses a spelled-out LayerNorm together with the Cast before it, and so gives
// LayerNormalization a half input beside fp32 weights, which opset 17 forbids. A Sum of one
// operand hides the Cast. An Identity would be removed first.
void avoid_layer_norm_fusion_bug(Node *cast) {
    Value *wide = cast->outputs[0];
    if (opset_version(&cast->graph->model->opsets, "") < 17 || wide->type.dtype != DTYPE_F32 ||
        !is_read_by(wide, "ReduceMean") || !is_read_by(wide, "Sub"))
        return;
    Node *barrier = op_node_new(cast->graph, cast, "Sum", 1, 1);
    node_set_output(cast, 0, value_derived(cast->graph, wide, "cast", wide->type));
    node_set_input(barrier, 0, cast->outputs[0]);
    node_set_output(barrier, 0, wide);
}
