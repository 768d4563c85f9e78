// Chooses the powers of two by which products are rescaled.
#include <math.h>
#include <stdlib.h>

#include "calibrate/calibrate.h"
#include "ops/constant.h"
#include "passes/precision/rescale.h"

// A large tensor is brought under 2^11, which leaves 32 times that for unseen data. A faint one is
// brought to about 1/16, since little is known of how much louder it may get.
enum { LOWERED_TO = 11, LIFTED_TO = -4 };
// Made-up inputs may be far too large. Lowered by more than this, real values near 1 would be
// subnormal.
enum { MOST_LOWERED_BY_PROBE = 12 };
// Below 2^-19, fp16 keeps under half of its bits. A rescale may put one element in 100 there.
enum { LOSSY_EXPONENT = -19, LOSSY_ONE_IN = 100 };

static Range scaled(const Range *range, int exponent) {
    return (Range){ldexpf(range->largest, exponent),
                   .lowest_peak = ldexpf(range->lowest_peak, exponent)};
}

// What the tensor needs besides the exponent that it has.
static int needed_exponent(const Range *range, int exponent) {
    Range now = scaled(range, exponent);
    Cause misfit = range_misfit(&now, DTYPE_F16);
    if (!misfit || !isfinite(now.largest))
        return 0;
    return (misfit == CAUSE_LARGE_VALUES ? LOWERED_TO : LIFTED_TO) - (ilogbf(now.largest) + 1);
}

static bool loses_digits(const Range *range, int exponent) {
    uint64_t all = 0, lost = 0;
    for (int biased = 0; biased < EXPONENTS; biased++) {
        int own = biased - EXPONENT_BIAS;
        all += range->exponents[biased];
        if (own >= LOSSY_EXPONENT && own + exponent < LOSSY_EXPONENT)
            lost += range->exponents[biased];
    }
    return lost * LOSSY_ONE_IN > all;
}

static bool fits(const Range *range, int exponent) {
    Range now = scaled(range, exponent);
    return !range_misfit(&now, DTYPE_F16) && !loses_digits(range, exponent);
}

typedef struct {
    Range range;
    bool is_weight;
    bool is_fixed; // a weight that others read too, which would have to be stored twice
} Factor;

static bool read_factor(Factor *factor, const Node *node, size_t i, const Ranges *ranges) {
    const Literal *weight = value_literal_behind(node_input(node, i));
    const Range *range = range_of(ranges, node_input(node, i));
    if (weight && !weight->sparse_values && dtype_in(weight->dtype, MIXED_FLOATS))
        *factor = (Factor){literal_range(weight), true, !own_constant(node, i)};
    else if (range)
        *factor = (Factor){*range};
    return factor->is_weight || range;
}

static bool suits(const Factor factors[2], const Range *result, const int exponents[2],
                  int most_lowered) {
    for (int i = 0; i < 2; i++)
        if (abs(exponents[i]) > LARGEST_RESCALE || (factors[i].is_fixed && exponents[i]) ||
            !fits(&factors[i].range, exponents[i]))
            return false;
    int sum = exponents[0] + exponents[1];
    return MIN(sum, MIN(exponents[0], exponents[1])) >= -most_lowered && fits(result, sum);
}

// Each factor gets what it needs itself. What the result needs then goes to the weight, where it
// costs no time, or else to the other factor, or else to both.
static void choose_exponents(PlannedNode *planned, const Ranges *ranges, int most_lowered) {
    const Range *result = range_of(ranges, planned->node->outputs[0]);
    Factor factors[2] = {0};
    if (!result || !read_factor(&factors[0], planned->node, 0, ranges) ||
        !read_factor(&factors[1], planned->node, 1, ranges))
        return;
    int own[2] = {needed_exponent(&factors[0].range, 0), needed_exponent(&factors[1].range, 0)};
    int rest = needed_exponent(result, own[0] + own[1]), first = !factors[0].is_weight;
    const int parts[] = {rest, 0, rest / 2};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        int exponents[2] = {own[0], own[1]};
        exponents[first] += parts[i];
        exponents[!first] += rest - parts[i];
        if (suits(factors, result, exponents, most_lowered)) {
            memcpy(planned->exponents, exponents, sizeof exponents);
            return;
        }
    }
}

static bool has_misfit(const Node *node, const Ranges *ranges) {
    const Value *tensors[] = {node_input(node, 0), node_input(node, 1), node->outputs[0]};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (range_of(ranges, tensors[i]) && range_misfit(range_of(ranges, tensors[i]), DTYPE_F16))
            return true;
    return false;
}

static bool is_faint(const Ranges *ranges, const Value *value) {
    const Range *range = value ? range_of(ranges, value) : NULL;
    return range && range_misfit(range, DTYPE_F16) == CAUSE_SMALL_VALUES;
}

// By value id: whether it is faint because of a gate that is shut, such as a sigmoid far below
// zero, and not because small numbers were multiplied. Real inputs may open what made-up ones did
// not.
static const bool *find_dormant(Arena *arena, const Model *model, const Ranges *ranges) {
    bool *is_dormant = NEW_ARRAY(arena, bool, model->value_count);
    FOR_ALL_NODES(node, model->graph) {
        bool inherits = false, has_faint_input = false;
        for (size_t i = 0; i < node->input_count; i++) {
            inherits |= node_input(node, i) && is_dormant[node_input(node, i)->id];
            has_faint_input |= is_faint(ranges, node_input(node, i));
        }
        bool multiplies = can_rescale(node) || node_is(node, "Mul") || node_is(node, "Div");
        for (size_t i = 0; i < node->output_count; i++)
            if (is_faint(ranges, node->outputs[i]))
                is_dormant[node->outputs[i]->id] = inherits || !(multiplies || has_faint_input);
    }
    return is_dormant;
}

static void choose_rescales(const Plan *plan, const Ranges *ranges, bool is_made_up) {
    Arena *scratch = scratch_arena();
    const bool *is_dormant = find_dormant(scratch, plan->model, ranges);
    for (size_t i = 0; i < plan->order.count; i++) {
        PlannedNode *planned = plan->order.items[i];
        const Node *node = planned->node;
        if (!can_rescale(node) || !planned->slots.items[0]->is_half || !has_misfit(node, ranges))
            continue;
        if (!is_made_up)
            choose_exponents(planned, ranges, LARGEST_RESCALE);
        else if (!is_dormant[node_input(node, 0)->id] && !is_dormant[node_input(node, 1)->id])
            choose_exponents(planned, ranges, MOST_LOWERED_BY_PROBE);
    }
    arena_free(scratch);
}

Plan *fit_ranges(Plan *plan, const EvalSet *set) {
    const ampc_options *options = set->options;
    bool may_rescale = plan->policy.half == DTYPE_F16 && !options->plan_path;
    if (may_rescale)
        choose_rescales(plan, set->ranges, !options_have_data(options));
    if (may_rescale && count_rescaled(plan)) {
        Progress progress = options->progress;
        plan = plan_rescaled(plan);
        plan_constrain(plan, &progress);
    }
    pin_half_weights(plan);
    protect_ranges(plan, set->ranges);
    return plan;
}
