// Keeps in fp32 the tensors that the data would overflow or underflow.
#include "passes/precision/measured.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

// A cast from fp32 to fp32 never runs, so it has the range of its input.
const Range *range_of(const Ranges *ranges, const Value *value) {
    while (value->id < ranges->count && !ranges->of[value->id] && value->producer &&
           op_has(value->producer, OP_CONVERTS))
        value = node_input(value->producer, 0);
    return value->id < ranges->count ? ranges->of[value->id] : NULL;
}

// Stray tiny elements are harmless. A tensor with no others loses its digits.
Cause range_misfit(const Range *range, DType half) {
    HalfLimits limits = half_limits(half);
    if (range->largest > limits.largest / HEADROOM)
        return CAUSE_LARGE_VALUES;
    bool is_faint = range->lowest_peak > 0 && range->lowest_peak < limits.smallest_normal;
    return is_faint ? CAUSE_SMALL_VALUES : CAUSE_NONE;
}

static void protect_value(const Plan *plan, const Value *value, Cause cause, const char *detail) {
    protect_slot(plan->definitions[value->id], cause, detail);
    FOR_USES(use, value)
        if (!op_has(use->node, OP_SHAPE_ONLY))
            protect_slot(plan_use_slot(plan, use), cause, detail);
}

static bool is_divisor(const Value *value) {
    FOR_USES(use, value)
        if (use->node->def && input_in(use_index(use), use->node->def->divisor_inputs))
            return true;
    return false;
}

static void judge(const Plan *plan, const Value *value, const Range *range) {
    HalfLimits limits = half_limits(plan->policy.half);
    const char *name = value->name;
    Cause misfit = range_misfit(range, plan->policy.half);
    if (misfit == CAUSE_LARGE_VALUES)
        protect_value(plan, value, CAUSE_LARGE_VALUES,
                      arena_format(plan->arena, "'%s' up to %.2g", name, range->largest));
    else if (misfit == CAUSE_SMALL_VALUES)
        protect_value(plan, value, CAUSE_SMALL_VALUES,
                      arena_format(plan->arena, "'%s' at most %.2g", name, range->lowest_peak));
    else if (range->smallest > 0 && range->smallest < limits.smallest_normal && is_divisor(value))
        protect_value(
            plan, value, CAUSE_SMALL_VALUES,
            arena_format(plan->arena, "divisor '%s' down to %.2g", name, range->smallest));
}

void protect_ranges(Plan *plan, const Ranges *ranges) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        for (size_t j = 0; j < slot->values.count; j++) {
            const Range *range = range_of(ranges, slot->values.items[j]);
            if (range && !is_mask(plan, slot->values.items[j]))
                judge(plan, slot->values.items[j], range);
        }
    }
}
