// A depthwise layer takes over the pointwise layer before it, as in an inverted residual block.
#include "passes/fuse/fuse.h"

// A deeper product takes much longer than its result's way to memory and back.
enum { MOST_INPUT_CHANNELS = 48 };

static bool is_absent_or_all(const Node *node, const char *name, size_t count, int64_t value) {
    Ints ints = attr_ints(node, name);
    for (size_t i = 0; i < ints.count; i++)
        if (ints.items[i] != value)
            return false;
    return ints.count == count || !attr_find(node, name);
}

static bool is_shallow_pointwise(const Node *layer) {
    Ints dims = attr_ints(layer, "weight_dims");
    size_t axes = dims.count - 2;
    return dims.items[1] <= MOST_INPUT_CHANNELS && dims_count(dims.items + 2, axes) == 1 &&
           is_absent_or_all(layer, "kernel_shape", axes, 1) &&
           is_absent_or_all(layer, "strides", axes, 1) &&
           is_absent_or_all(layer, "dilations", axes, 1) &&
           is_absent_or_all(layer, "pads", 2 * axes, 0) &&
           same(attr_string(layer, "auto_pad", "NOTSET"), "NOTSET");
}

// A layer's floats and strings describe its clamp and its activation, but for auto_pad.
static bool has_ending_of(const Node *layer, const Node *other) {
    for (size_t i = 0; i < other->attributes.count; i++) {
        const Attribute *wanted = &other->attributes.items[i];
        if ((wanted->kind != ATTR_FLOAT && wanted->kind != ATTR_STRING) ||
            same(wanted->name, "auto_pad"))
            continue;
        const Attribute *found = attr_find(layer, wanted->name);
        if (!found || found->kind != wanted->kind)
            return false;
        if (wanted->kind == ATTR_FLOAT
                ? found->floats[0] != wanted->floats[0]
                : !same(attr_string(layer, wanted->name, ""), attr_string(other, wanted->name, "")))
            return false;
    }
    return true;
}

static bool can_join(const Node *expansion, const Node *depthwise) {
    return is_shallow_pointwise(expansion) &&
           layer_channels(expansion) == layer_channels(depthwise) &&
           layer_least_rank(expansion) == layer_least_rank(depthwise) &&
           !node_input(expansion, LAYER_RESIDUAL) && !node_input(depthwise, LAYER_RESIDUAL) &&
           has_ending_of(expansion, depthwise) && has_ending_of(depthwise, expansion);
}

void fuse_expansion(Node *node) {
    if (node->def != &op_FusedDepthwiseConv)
        return;
    const Value *wide = node_input(node, LAYER_X);
    const Node *expansion = wide->producer;
    if (!expansion || expansion->def != &op_FusedConv ||
        !made_only_by(wide, expansion->op_type, node) || !can_join(expansion, node))
        return;
    Node *fused = node_instead(node, &op_FusedExpandingConv, EXPANSION_INPUTS);
    for (size_t i = 0; i < node->attributes.count; i++)
        attr_set(fused, node->attributes.items[i]);
    node_set_input(fused, LAYER_X, node_input(expansion, LAYER_X));
    for (size_t i = LAYER_WEIGHTS; i <= LAYER_BIAS; i++) {
        node_set_input(fused, i, node_input(node, i));
        node_set_input(fused, i - LAYER_WEIGHTS + EXPANSION_WEIGHTS, node_input(expansion, i));
    }
    take_over(fused, node);
}
