// A depthwise layer takes over the pointwise layer before it, as in an inverted residual block.
#include "passes/fuse/fuse.h"

// A deeper product takes much longer than its result's way to memory and back, and a narrower
// result hardly leaves the cache.
enum { MOST_INPUT_CHANNELS = 48, FEWEST_CHANNELS = 32 };

static bool is_absent_or_all(const Node *node, const char *name, size_t count, int64_t value) {
    Ints ints = attr_ints(node, name);
    for (size_t i = 0; i < ints.count; i++)
        if (ints.items[i] != value)
            return false;
    return ints.count == count || !attr_find(node, name);
}

// The constant weights of a plain convolution on one or two axes, with the channels last.
static const Literal *filters_of(const Node *node) {
    if (!node || node->def != &op_FusedConv || attr_int(node, "transposed", 0) ||
        !attr_int(node, "channels_last", 0))
        return NULL;
    const Literal *weights = constant_of(node_input(node, LAYER_WEIGHTS));
    return weights && weights->rank <= 4 && weights->count > 0 ? weights : NULL;
}

static bool is_wide_depthwise(const Node *layer) {
    const Literal *weights = filters_of(layer);
    return weights && weights->dims[0] >= FEWEST_CHANNELS && weights->dims[1] == 1 &&
           attr_int(layer, "group", 1) == weights->dims[0];
}

static bool is_shallow_pointwise(const Node *layer) {
    const Literal *weights = filters_of(layer);
    size_t axes = weights ? weights->rank - 2 : 0;
    return weights && weights->dims[1] <= MOST_INPUT_CHANNELS && attr_int(layer, "group", 1) == 1 &&
           dims_count(weights->dims + 2, axes) == 1 &&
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
    if (!is_wide_depthwise(node))
        return;
    const Value *wide = operand_of(node, LAYER_X);
    const Node *expansion = wide->producer;
    if (!expansion || expansion->def != &op_FusedConv ||
        !made_only_by(wide, expansion->op_type, node) || !can_join(expansion, node))
        return;
    Node *fused = node_instead(node, &op_FusedExpandingConv, EXPANSION_INPUTS);
    for (size_t i = 0; i < node->attributes.count; i++)
        attr_set(fused, node->attributes.items[i]);
    node_set_input(fused, LAYER_X, node_input(expansion, LAYER_X));
    for (size_t i = LAYER_WEIGHTS; i <= LAYER_SCALE; i++) {
        node_set_input(fused, i, node_input(node, i));
        node_set_input(fused, i - LAYER_WEIGHTS + EXPANSION_WEIGHTS, node_input(expansion, i));
    }
    take_over(fused, node);
}
