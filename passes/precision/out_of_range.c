#include "passes/precision/out_of_range.h"

#include <math.h>

#include "ops/constant.h"
#include "passes/precision/measured.h"
#include "passes/precision/target.h"

static void count_in(OutOfRange *entry, float element) {
    entry->count++;
    entry->value = fabsf(element) > fabsf(entry->value) ? element : entry->value;
}

static void scan(const Literal *literal, HalfLimits limits, OutOfRange *large, OutOfRange *tiny) {
    enum { PIECE = 1 << 16 };
    Arena *scratch = scratch_arena();
    float *piece = arena_buffer(scratch, (size_t)MIN(literal->count, PIECE), sizeof *piece);
    for (int64_t first = 0; first < literal->count; first += PIECE) {
        int64_t count = MIN(literal->count - first, PIECE);
        literal_read_floats(literal, first, count, piece);
        for (int64_t i = 0; i < count; i++) {
            float size = fabsf(piece[i]);
            if (size > limits.largest && isfinite(size))
                count_in(large, piece[i]);
            else if (size > 0 && size <= limits.smallest / 2)
                count_in(tiny, piece[i]);
        }
    }
    arena_free(scratch);
}

static bool is_read_in_half(const Plan *plan, const Slot *slot, const Value *value) {
    bool is_so = slot->is_half;
    FOR_USES(use, value)
        is_so |= plan_use_slot(plan, use)->is_half && !op_has(use->node, OP_SHAPE_ONLY);
    return is_so;
}

static void examine(const Plan *plan, const Slot *slot, const Value *value, OutOfRangeList *list) {
    DType half = plan->policy.half;
    const Literal *literal = stored_literal(value);
    bool is_narrowed = is_read_in_half(plan, slot, value);
    bool is_refilled = is_narrowed && is_mask(plan, value);
    if (!literal || literal->sparse_values ||
        !(is_refilled || (literal->held_as == DTYPE_BF16 && half == DTYPE_F16)))
        return;
    OutOfRange large = {value->name}, tiny = {value->name};
    HalfLimits limits = half_limits(half);
    limits.largest = is_refilled ? -fill_for(half) : limits.largest;
    scan(literal, limits, &large, &tiny);
    large.became = is_refilled   ? fill_for(half)
                   : is_narrowed ? large.value * INFINITY
                                 : large.value;
    tiny.became = is_narrowed ? 0 : tiny.value;
    if (large.count)
        PUSH(plan->arena, *list, large);
    if (tiny.count)
        PUSH(plan->arena, *list, tiny);
}

OutOfRangeList find_out_of_range(const Plan *plan) {
    OutOfRangeList list = {0};
    for (size_t i = 0; i < plan->slots.count && !plan->policy.widens; i++) {
        const Slot *slot = plan->slots.items[i];
        if (slot->values.count == 1)
            examine(plan, slot, slot->values.items[0], &list);
    }
    return list;
}
