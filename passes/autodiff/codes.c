// The integers between a quantiser and what turns them into floats again. A gradient passes through
// them as if nothing had been rounded.
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "ops/quantize/groups.h"
#include "passes/autodiff/steps.h"

enum { QLINEAR_SECOND = 3, QLINEAR_RESULT_SCALE = 6, QLINEAR_BIAS = 8 };

static bool gives_sums(const Node *node) {
    return node && (node_is(node, "MatMulInteger") || node_is(node, "ConvInteger"));
}

static bool requantizes(const Node *node) {
    return node_is(node, "QLinearMatMul") || node_is(node, "QLinearConv");
}

static bool is_float(const Value *value) {
    return value && dtype_in(value->type.dtype, FLOATS);
}

static bool casts_to_float(const Node *node) {
    return node && op_has(node, OP_CONVERTS) && is_float(node_output(node, 0));
}

bool takes_codes(const Node *node, size_t input) {
    if (gives_sums(node_input(node, input)->producer))
        return input == 0 && casts_to_float(node);
    if (gives_sums(node) || requantizes(node))
        return input == 0 || input == (gives_sums(node) ? 1 : QLINEAR_SECOND);
    if (op_has(node, OP_CONVERTS) && node_output(node, 0) &&
        node->outputs[0]->type.dtype == DTYPE_BOOL)
        return false;
    bool keeps_codes = op_has(node, OP_REARRANGES | OP_CONVERTS) || node_is(node, "Clip") ||
                       node_is(node, "Gather") || node_is(node, "Slice");
    return node_is(node, "Concat") || (input == 0 && (keeps_codes || is_dequantizer(node)));
}

static bool reads_codes(const bool *is_code, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i) && is_code[node_input(node, i)->id] && takes_codes(node, i))
            return true;
    return false;
}

const bool *find_codes(Arena *arena, const Model *model) {
    bool *is_code = NEW_ARRAY(arena, bool, model->value_count);
    FOR_NODES(node, model->graph)
        if (node_output(node, 0) && !is_float(node->outputs[0]))
            is_code[node->outputs[0]->id] =
                is_quantizer(node) ? is_float(node_input(node, 0)) : reads_codes(is_code, node);
    return is_code;
}

static bool is_dynamic_scale(const Value *value) {
    const Node *node = before_rearranging(value)->producer;
    return node && is_quantizer(node);
}

static bool is_cast_of_codes(const bool *is_code, const Value *value) {
    const Value *codes = casts_to_float(value->producer) ? before_rearranging(value) : NULL;
    return codes && (is_code[codes->id] || gives_sums(codes->producer));
}

// A product of codes has two scales, which may come one after the other.
bool is_unscaled(const bool *is_code, const Value *value) {
    const Node *node = value->producer;
    for (size_t i = 0; node && i < 2; i++)
        if (node_is(node, "Mul") ? is_dynamic_scale(node_input(node, 1 - i))
                                 : node_is(node, "Sub") && i == 0)
            return is_cast_of_codes(is_code, node_input(node, i));
    return is_cast_of_codes(is_code, value);
}

// ---- Products

// Folding leaves a weight that goes through this as codes.
static Value *dequantized(Expansion *e, Value *codes, Value *scale, Value *zero, int64_t axis) {
    Value *one = part_scalar(e, DTYPE_F32, 1);
    scale = scale  ? part_cast(e, scale, DTYPE_F32)
            : zero ? PART(e, "Expand", one, PART(e, "Shape", zero))
                   : one;
    return with_type(with_int(PART(e, "DequantizeLinear", codes, scale, zero), "axis", axis),
                     DTYPE_F32);
}

static Value *float_product(Expansion *e) {
    const Node *node = e->node;
    bool is_conv = node_is(node, "ConvInteger") || node_is(node, "QLinearConv");
    Value *factors[2], *scales[2] = {0};
    for (size_t side = 0; side < 2; side++) {
        size_t at = gives_sums(node) ? side : side * QLINEAR_SECOND;
        scales[side] = gives_sums(node) ? NULL : part_cast(e, node_input(node, at + 1), DTYPE_F32);
        factors[side] = dequantized(e, node_input(node, at), scales[side], node_input(node, at + 2),
                                    is_conv ? 0 : (int64_t)side - 2);
    }
    if (!is_conv)
        return PART(e, "MatMul", factors[0], factors[1]);
    Value *bias = node_input(node, QLINEAR_BIAS);
    if (bias)
        bias = PART(e, "Mul", part_cast(e, bias, DTYPE_F32), PART(e, "Mul", scales[0], scales[1]));
    return with_like_attributes(e, PART(e, "Conv", factors[0], factors[1], bias));
}

static void multiply_as_floats(Node *node) {
    Value *result = node->outputs[0], *y[1] = {0};
    Expansion e = {node, .y = y};
    Value *product = float_product(&e);
    if (requantizes(node)) {
        Value *scale = part_cast(&e, node_input(node, QLINEAR_RESULT_SCALE), DTYPE_F32);
        y[0] = with_type(
            PART(&e, "QuantizeLinear", product, scale, node_input(node, QLINEAR_RESULT_SCALE + 1)),
            result->type.dtype);
        hand_over(&e, 0);
        node_remove(node);
        return;
    }
    for (Use *use = result->uses, *next; use; use = next) {
        next = use->next;
        if (use_index(use) == 0 && casts_to_float(use->node))
            use_set(use, product);
    }
}

void multiply_codes_as_floats(Model *model) {
    Arena *scratch = scratch_arena();
    const bool *is_code = find_codes(scratch, model);
    FOR_NODES(node, model->graph)
        if ((gives_sums(node) || requantizes(node)) && node_output(node, 0) &&
            is_code[node->outputs[0]->id])
            multiply_as_floats(node);
    arena_free(scratch);
}
