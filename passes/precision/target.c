#include "passes/precision/target.h"

#include "passes/precision/steps.h"

// ReduceMean, ReduceSumSquare, ReduceLogSumExp and CumSum are missing because their kernels keep
// some step in half.
static const struct {
    const char *op_type;
    DTypeSet halves;
} SUM_IN_FP32[] = {
    {"BatchNormalization", ONLY(DTYPE_F16)},
    {"GroupNorm", ONLY(DTYPE_F16)},
    {"InstanceNormalization", ONLY(DTYPE_F16)},
    {"LayerNormalization", HALVES},
    {"LogSoftmax", ONLY(DTYPE_F16)},
    {"LpNormalization", ONLY(DTYPE_F16)},
    {"RMSNormalization", HALVES},
    {"ReduceL1", ONLY(DTYPE_F16)},
    {"ReduceL2", ONLY(DTYPE_F16)},
    {"SimplifiedLayerNormalization", HALVES},
    {"SkipLayerNormalization", HALVES},
    {"SkipSimplifiedLayerNormalization", HALVES},
    {"Softmax", HALVES},
};

bool onnxruntime_sums_in_fp32(const Node *node, DType half) {
    for (size_t i = 0; node->def && i < COUNT_OF(SUM_IN_FP32); i++)
        if (same(node->op_type, SUM_IN_FP32[i].op_type))
            return dtype_in(half, SUM_IN_FP32[i].halves);
    return false;
}

bool target_allows(const Plan *plan, const Node *node) {
    return plan->policy.target == TARGET_ONNXRUNTIME &&
           onnxruntime_sums_in_fp32(node, plan->policy.half);
}

void apply_target(Plan *plan, const Layers *layers) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind == SLOT_NODE && !slot->cause && !slot->is_forced &&
            target_allows(plan, slot->node) && is_estimate(layers, node_input(slot->node, 0)))
            slot_decide(slot, true, CAUSE_TARGET, NULL);
    }
}
