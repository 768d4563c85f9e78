// The steps by which a search moves a plan toward fp32, and what each costs.
#include "ops/constant.h"
#include "passes/precision/measured.h"
#include "passes/precision/steps.h"

// Costs are shares of all layers and of all weights. A follow node is a small part of a layer's
// time, and size is what most conversions are for.
static const double FOLLOWER_COST = 0.25, WEIGHT_COST = 10;

// The part of all weights that is negligible, for one node and for all together.
static const double NEGLIGIBLE = 1e-3, NEGLIGIBLE_IN_ALL = 5e-3;

static Plan *settled_copy(Arena *arena, const Plan *plan) {
    Plan *copy = plan_copy(arena, plan);
    plan_settle(copy);
    return copy;
}

static const Literal *weight_literal(const Slot *slot) {
    return value_literal(slot->values.items[0]);
}

// Biases and scalars are too small to be worth a cast, so they follow their users.
static bool is_worth_pinning(const Slot *weight) {
    const Literal *literal = weight_literal(weight);
    bool is_matrix = false;
    FOR_USES(use, weight->values.items[0])
        is_matrix |= op_class(use->node) == CLASS_ALLOW &&
                     !input_in(use_index(use), use->node->def->bias_inputs);
    return is_matrix || literal->count >= LARGE_CONSTANT || literal_looks_learned(literal);
}

void pin_half_weights(Plan *plan) {
    Arena *scratch = scratch_arena();
    const Plan *settled = settled_copy(scratch, plan);
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        slot->stays_half = slot->kind == SLOT_WEIGHT && !slot->cause &&
                           settled->slots.items[i]->is_half && is_worth_pinning(slot);
    }
    arena_free(scratch);
}

// A node that only moves elements rounds nothing by itself, and follows its neighbours.
static bool rounds(const PlannedNode *planned) {
    bool is_decided_half = planned->slots.count && planned->slots.items[0]->is_half;
    return is_decided_half || !op_has(planned->node, OP_MOVES | OP_SHAPE_ONLY);
}

static Promotion arithmetic_of(Arena *arena, const PlannedNode *planned, const Plan *settled) {
    const Node *node = planned->node;
    Promotion promotion = {node, .cost = op_class(node) == CLASS_ALLOW ? 1 : FOLLOWER_COST};
    for (size_t i = 0; i < planned->slots.count; i++) {
        const Slot *slot = planned->slots.items[i];
        if (settled->slots.items[slot->id]->is_half && !slot->is_forced)
            PUSH(arena, promotion.slots, slot->id);
    }
    return promotion;
}

static const Slot *pinned_weight_behind(const Plan *plan, const Value *value) {
    const Slot *slot = value ? plan->definitions[before_rearranging(value)->id] : NULL;
    return slot && slot->stays_half && !slot->cause ? slot : NULL;
}

static Promotion weights_of(Arena *arena, const Plan *plan, const PlannedNode *planned) {
    const Node *node = planned->node;
    Promotion promotion = {node, .is_weights = true};
    bool would_round_them = planned->slots.count && slot_is_demanded(planned->slots.items[0]);
    if (would_round_them || op_has(node, OP_REARRANGES | OP_CONVERTS | OP_SHAPE_ONLY))
        return promotion;
    for (size_t i = 0; i < node->input_count; i++) {
        const Slot *weight = pinned_weight_behind(plan, node_input(node, i));
        if (weight) {
            PUSH(arena, promotion.slots, weight->id);
            promotion.elements += weight_literal(weight)->count;
        }
    }
    promotion.cost = (double)promotion.elements;
    return promotion;
}

static Promotion *add(Arena *arena, Promotions *promotions, Promotion promotion) {
    if (promotion.slots.count == 0)
        return NULL;
    Promotion *added = arena_copy(arena, &promotion, 1, sizeof promotion);
    PUSH(arena, *promotions, added);
    return added;
}

static void scale_costs(const Promotions *promotions) {
    double layers = 0, elements = 1, neglected = 0;
    for (size_t i = 0; i < promotions->count; i++)
        *(promotions->items[i]->is_weights ? &elements : &layers) += promotions->items[i]->cost;
    for (size_t i = 0; i < promotions->count; i++) {
        Promotion *promotion = promotions->items[i];
        double part = promotion->cost / elements;
        promotion->is_negligible =
            promotion->arithmetic && part <= NEGLIGIBLE && neglected + part <= NEGLIGIBLE_IN_ALL;
        neglected += promotion->is_negligible ? part : 0;
        promotion->cost *= promotion->is_weights ? WEIGHT_COST / elements : 1 / layers;
        if (promotion->arithmetic)
            promotion->cost += promotion->arithmetic->cost;
    }
}

Promotions plan_promotions(Arena *arena, const Plan *plan) {
    Arena *scratch = scratch_arena();
    const Plan *settled = settled_copy(scratch, plan);
    Promotions promotions = {0};
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        Promotion weights = weights_of(arena, plan, planned);
        if (weights.slots.count || rounds(planned))
            weights.arithmetic = add(arena, &promotions, arithmetic_of(arena, planned, settled));
        add(arena, &promotions, weights);
    }
    scale_costs(&promotions);
    arena_free(scratch);
    return promotions;
}

void plan_promote(Plan *plan, const Promotion *promotion, const char *detail) {
    for (size_t i = 0; i < promotion->slots.count; i++)
        slot_decide(plan->slots.items[promotion->slots.items[i]], false, CAUSE_OUTPUT_ERROR,
                    detail);
}

bool slot_is_demanded(const Slot *slot) {
    return slot->is_half && (slot->is_forced || slot->cause == CAUSE_ASKED);
}

void plan_isolate(Plan *plan, const bool *is_half) {
    for (size_t i = 0; i < plan->slots.count; i++)
        if (slot_can_be_half(plan->slots.items[i]))
            slot_decide(plan->slots.items[i], is_half[i], CAUSE_POLICY, NULL);
    plan_settle(plan);
}
