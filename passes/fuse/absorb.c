// A layer takes over the elementwise work on its result, as far as that comes in the order of its
// epilogue: scales and biases, a residual, a clamp, an activation.
#include <math.h>

#include "ops/layers/window.h"
#include "passes/fuse/fuse.h"

typedef enum { STAGE_AFFINE, STAGE_RESIDUAL, STAGE_CLAMP, STAGE_ACTIVATION } Stage;

static Stage stage_reached(const Node *layer) {
    if (attr_find(layer, "activation"))
        return STAGE_ACTIVATION;
    if (attr_find(layer, "low"))
        return STAGE_CLAMP;
    return node_input(layer, LAYER_RESIDUAL) ? STAGE_RESIDUAL : STAGE_AFFINE;
}

// Multiplies the layer's scale or bias by a vector, or adds one to it. Returns the new value, or
// null if that is not finite.
static Value *changed_parameter(const Node *layer, size_t role, const float *change, bool adds) {
    Arena *scratch = scratch_arena();
    int64_t count = layer_channels(layer);
    const float *old = vector_of(scratch, node_input(layer, role), count, 1);
    float *elements = NEW_ARRAY(scratch, float, count), neutral = role == LAYER_SCALE;
    bool is_finite = true;
    for (int64_t i = 0; i < count; i++) {
        float element = old ? old[i] : neutral;
        elements[i] = adds ? element + change[i] : element * change[i];
        is_finite &= isfinite(elements[i]) != 0;
    }
    const char *name = role == LAYER_SCALE ? "scale" : "bias";
    Value *value = is_finite ? vector_constant(layer->outputs[0], name, elements, count) : NULL;
    arena_free(scratch);
    return value;
}

static bool is_channel_vector(const Node *layer, const Value *value) {
    const Literal *weights = weight_behind(value);
    return weights && weights->rank == 1 && weights->count > 0 &&
           weights->count == layer_channels(layer);
}

static Node *absorb_affine(const Node *layer, Node *user, const Value *operand) {
    Arena *scratch = scratch_arena();
    const Value *old_bias = node_input(layer, LAYER_BIAS);
    int64_t count = layer_channels(layer);
    bool can_change =
        count > 0 && (!old_bias || (constant_of(old_bias) && is_channel_vector(layer, old_bias)));
    const float *change =
        can_change ? vector_of(scratch, operand, count, layer_least_rank(layer)) : NULL;
    bool adds = node_is(user, "Add");
    Value *bias = change ? changed_parameter(layer, LAYER_BIAS, change, adds) : NULL;
    Value *scale = bias && !adds ? changed_parameter(layer, LAYER_SCALE, change, false) : NULL;
    arena_free(scratch);
    if (!(adds ? bias : scale))
        return NULL;
    Node *fused = extension_of(layer, user);
    node_set_input(fused, LAYER_BIAS, bias);
    if (scale)
        node_set_input(fused, LAYER_SCALE, scale);
    return fused;
}

static Node *absorb_arithmetic(const Node *layer, Node *user, Value *operand) {
    Node *fused = absorb_affine(layer, user, operand);
    if (!fused && node_is(user, "Add")) {
        fused = extension_of(layer, user);
        node_set_input(fused, LAYER_RESIDUAL, operand);
    }
    return fused;
}

static bool read_bound(const Node *user, size_t input, float *bound) {
    return !node_input(user, input) ||
           (scalar_of(node_input(user, input), bound) && !isnan(*bound));
}

static Node *absorb_clamp(const Node *layer, Node *user) {
    float low = node_is(user, "Relu") ? 0 : -INFINITY, high = INFINITY;
    if (!read_bound(user, 1, &low) || !read_bound(user, 2, &high))
        return NULL;
    Node *fused = extension_of(layer, user);
    attr_set_float(fused, "low", low);
    attr_set_float(fused, "high", high);
    return fused;
}

static Node *absorb_activation(const Node *layer, Node *user) {
    Node *fused = extension_of(layer, user);
    for (size_t i = 0; i < user->attributes.count; i++) {
        const Attribute *setting = &user->attributes.items[i];
        bool is_stray = is_window_attribute(setting->name) || same(setting->name, "low") ||
                        same(setting->name, "high");
        if (!is_stray && (setting->kind == ATTR_FLOAT || setting->kind == ATTR_STRING))
            attr_set(fused, *setting);
    }
    attr_set_string(fused, "activation", user->op_type);
    return fused;
}

// The layer at input `i` of the user, extended to do the user's work; null if it cannot.
static Node *absorb(const Node *layer, Node *user, size_t i) {
    Stage stage = stage_reached(layer);
    if (node_is(user, "Add") || node_is(user, "Mul"))
        return stage == STAGE_AFFINE ? absorb_arithmetic(layer, user, operand_of(user, 1 - i))
                                     : NULL;
    if (node_is(user, "Relu") || node_is(user, "Clip"))
        return i == 0 && stage < STAGE_CLAMP ? absorb_clamp(layer, user) : NULL;
    bool is_unary = user->schema && schema_variable(user->schema->inputs, 1) < 0;
    bool is_activation = is_unary && user->def->formula;
    return is_activation && stage < STAGE_ACTIVATION ? absorb_activation(layer, user) : NULL;
}

static Node *absorb_only_bias(const Node *layer, Node *user, size_t i) {
    if (!node_is(user, "Add") || node_input(layer, LAYER_BIAS) ||
        !is_channel_vector(layer, node_input(user, 1 - i)))
        return NULL;
    Node *fused = extension_of(layer, user);
    node_set_input(fused, LAYER_BIAS, operand_of(user, 1 - i));
    return fused;
}

static void absorb_by(Node *(*extend)(const Node *layer, Node *user, size_t i), Node *node) {
    for (size_t i = 0; i < MIN(node->input_count, 2); i++) {
        const Value *operand = operand_of(node, i);
        Node *layer = operand ? operand->producer : NULL;
        if (!layer || !is_layer(layer) || !made_only_by(operand, layer->op_type, node) ||
            (layer->def == &op_FusedConv && !attr_int(layer, "channels_last", 0)))
            continue;
        Node *fused = extend(layer, node, i);
        if (fused) {
            take_over(fused, node);
            retire_if_unread(layer);
            return;
        }
    }
}

void absorb_into_layer(Node *node) {
    absorb_by(absorb, node);
}

void absorb_bias(Node *node) {
    absorb_by(absorb_only_bias, node);
}
