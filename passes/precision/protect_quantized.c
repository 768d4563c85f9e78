// Keeps a quantised model's integer arithmetic as it is. A Cast inside a group would stop a runtime
// from finding it, and a rounding before a quantiser tips elements over its steps.
#include <math.h>

#include "ops/constant.h"
#include "ops/quantize/groups.h"
#include "passes/precision/measured.h"
#include "passes/precision/sources.h"

// The largest level, less any zero point. A float's levels are small beside its type's range.
static float widest_span(DType levels) {
    return dtype_in(levels, ONLY(DTYPE_F8E5M2) | ONLY(DTYPE_F8E5M2FNUZ)) ? 57344
           : dtype_in(levels, ONLY(DTYPE_F8E4M3FN) | ONLY(DTYPE_F8E4M3FNUZ))
               ? 448
               : ldexpf(1, (int)dtype_bits(levels));
}

static void protect_large_scales(const Plan *plan, const Node *node) {
    const Value *scale = node_input(node, 1);
    const Literal *scales = value_literal_behind(scale);
    if (!scales || scales->sparse_values || scales->dtype != DTYPE_F32)
        return;
    Arena *scratch = scratch_arena();
    const float *elements = literal_elements(scratch, scales);
    float largest = 0;
    for (int64_t i = 0; i < scales->count; i++)
        largest = fmaxf(largest, fabsf(elements[i]));
    arena_free(scratch);
    if (largest * widest_span(node_input(node, 0)->type.dtype) >
        half_limits(plan->policy.half).largest)
        protect_node(plan, node, CAUSE_OVERFLOW, arena_format(plan->arena, "'%s'", scale->name));
}

void protect_quantized(Plan *plan, Layers *layers) {
    Arena *scratch = scratch_arena();
    Walk walk = walk_new(scratch, plan, layers);
    FOR_ALL_NODES(node, plan->model->graph)
        if (is_quantizer(node))
            protect_sources(&walk, &node->inputs[0], CAUSE_QUANTIZED, node_detail(plan, node));
        else if (is_dequantizer(node) && op_class(node) == CLASS_FOLLOW)
            protect_large_scales(plan, node);
        else if (is_quantized_group(node))
            protect_node(plan, node, CAUSE_QUANTIZED, NULL);
    arena_free(scratch);
}
