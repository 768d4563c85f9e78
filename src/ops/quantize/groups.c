#include "ops/quantize/groups.h"

#include <math.h>

#include "ops/constant.h"

// Real chains are far shorter.
enum { MOST_STEPS = 4 };

static const Node *dequantizer_behind(const Value *value) {
    const Node *node = before_rearranging(value)->producer;
    return is_dequantizer(node) ? node : NULL;
}

// A model from quantisation-aware training stores floats, and quantises them in its graph.
static bool unpacks_weight(const Node *dequantizer) {
    const Value *levels = before_rearranging(node_input(dequantizer, 0));
    if (levels->producer && is_quantizer(levels->producer))
        levels = node_input(levels->producer, 0);
    return value_literal_behind(levels);
}

static bool is_quantized_next(const Value *value, int steps) {
    const Node *user = value && value->uses ? value->uses->node : NULL;
    if (!user || is_quantizer(user))
        return user;
    bool is_absorbed = node_is(user, "Relu") || node_is(user, "Clip");
    return is_absorbed && steps > 0 && is_quantized_next(user->outputs[0], steps - 1);
}

// onnxruntime quantises a float weight itself if all else around it is quantised.
bool is_quantized_group(const Node *node) {
    bool has_activation = false, has_float_weight = false;
    for (size_t i = 0; node->def && i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (!input || !dtype_in(input->type.dtype, FLOATS))
            continue;
        const Node *dequantizer = dequantizer_behind(input);
        if (!dequantizer && !value_literal_behind(input))
            return false;
        has_activation |= dequantizer && !unpacks_weight(dequantizer);
        has_float_weight |= !dequantizer && !input_in(i, node->def->bias_inputs);
    }
    bool has_integer_kernel = !has_float_weight && op_class(node) == CLASS_ALLOW;
    return has_activation &&
           (has_integer_kernel || is_quantized_next(node_output(node, 0), MOST_STEPS));
}

static bool feeds_group(const Value *value, int steps) {
    for (const Use *use = value ? value->uses : NULL; use; use = use->next)
        if (op_has(use->node, OP_REARRANGES) && steps > 0
                ? feeds_group(use->node->outputs[0], steps - 1)
                : !is_dequantizer(use->node) && is_quantized_group(use->node))
            return true;
    return false;
}

PrecisionClass classify_dequantizer(const Node *node) {
    const Value *levels = node_input(node, 0);
    bool is_weight = dtype_bits(levels->type.dtype) <= 8 && unpacks_weight(node);
    return is_weight && !feeds_group(node_output(node, 0), MOST_STEPS) ? CLASS_FOLLOW : CLASS_DENY;
}

// Between any two levels, since the zero point may be one of them.
static float widest_span(DType levels) {
    if (dtype_in(levels, ONLY(DTYPE_F8E5M2) | ONLY(DTYPE_F8E5M2FNUZ)))
        return 57344;
    return dtype_in(levels, ONLY(DTYPE_F8E4M3FN) | ONLY(DTYPE_F8E4M3FNUZ))
               ? 448
               : ldexpf(1, (int)dtype_bits(levels));
}

float dequantized_bound(const Node *node) {
    const Literal *scales = value_literal_behind(node_input(node, 1));
    if (!scales || scales->dtype != DTYPE_F32)
        return 0;
    Arena *scratch = scratch_arena();
    const float *elements = literal_elements(scratch, scales);
    float largest = 0;
    for (int64_t i = 0; i < scales->count; i++)
        largest = MAX(largest, fabsf(elements[i]));
    arena_free(scratch);
    return largest * widest_span(node_input(node, 0)->type.dtype);
}
