// Lets a next-token objective do the output layer's work, so that the logits are never held.
//
// Needs: a fused model with an objective that has no gradient yet.
// Leaves: a LinearObjective in its place, if a product with a weight gives its logits.
#include <math.h>

#include "passes/autodiff/steps.h"
#include "passes/fuse/fuse.h"

// Some models scale their logits, and Gemma 2 caps them: cap * tanh(gain * layer).
typedef struct {
    const Node *layer; // null if there is none that the objective can take over
    float gain, cap;   // 0 for no cap
} OutputLayer;

// The value before its constant factors, which go into `factor`.
static Value *unscaled(Value *value, float *factor) {
    for (const Node *node;
         (node = value->producer) && (node_is(node, "Mul") || node_is(node, "Div"));) {
        float scalar = 0;
        size_t i = node_is(node, "Mul") && scalar_of(operand_of(node, 0), &scalar) ? 0 : 1;
        if (!scalar_of(operand_of(node, i), &scalar) || !isnormal(scalar))
            break;
        *factor = node_is(node, "Mul") ? *factor * scalar : *factor / scalar;
        value = operand_of(node, 1 - i);
    }
    return value;
}

static OutputLayer output_layer(const Node *objective) {
    OutputLayer found = {.gain = 1};
    const Node *node = unscaled(operand_of(objective, OBJECTIVE_PREDICTION), &found.gain)->producer;
    if (node && node_is(node, "Tanh") && isnormal(found.gain)) {
        found = (OutputLayer){.gain = 1, .cap = found.gain};
        node = unscaled(operand_of(node, 0), &found.gain)->producer;
    }
    int64_t axis = attr_int(objective, "axis", 0);
    if (attr_int(objective, "kind", 0) != LOSS_NEXT_TOKEN || axis == 1 || axis == -2 || !node ||
        node->def != &op_FusedMatMul || attr_int(node, "transA", 0))
        return found;
    const Literal *weights = weight_behind(node_input(node, LAYER_WEIGHTS));
    found.layer = weights && weights->rank == 2 && weights->count > 0 ? node : NULL;
    return found;
}

void fuse_output_layer(TrainingDraft *draft) {
    Node *objective = draft->objective;
    OutputLayer found = output_layer(objective);
    const Node *layer = found.layer;
    if (!layer)
        return;
    Node *fused = node_instead(objective, &op_LinearObjective, LINEAR_INPUTS);
    fused->provenance = layer->provenance;
    node_set_input(fused, LINEAR_HIDDEN, node_input(layer, LAYER_X));
    node_set_input(fused, LINEAR_WEIGHTS, node_input(layer, LAYER_WEIGHTS));
    node_set_input(fused, LINEAR_BIAS, node_input(layer, LAYER_BIAS));
    node_set_input(fused, LINEAR_TARGET, node_input(objective, OBJECTIVE_TARGET));
    node_set_input(fused, LINEAR_SCALE, node_input(objective, OBJECTIVE_SCALE));
    attr_set_int(fused, "transB", attr_int(layer, "transB", 0));
    attr_set_float(fused, "gain", found.gain);
    attr_set_float(fused, "cap", found.cap);
    attr_set_float(fused, "smoothing", attr_float(objective, "smoothing", 0));
    for (size_t k = 0; k < OBJECTIVE_GRADIENT; k++)
        node_set_output(fused, k, objective->outputs[k]);
    node_remove(objective);
    draft->objective = fused;
    retire_unread(fused->graph);
}
