// Chooses the type in which each constant is stored, once its users' precisions are known.
#include "ops/constant.h"
#include "passes/precision/steps.h"
#include "passes/weights/tables.h"

// A table this large, such as a position embedding, is worth storing in half even if it is used
// in fp32. Runtimes widen it once, when they load the model.
enum { HUGE_CONSTANT = 1 << 16 };

void keep_master_weights(Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind != SLOT_WEIGHT || slot->cause)
            continue;
        const Value *value = slot->values.items[0];
        const Literal *literal = value_literal(value);
        if (value->initializer ? literal->rank > 0 : literal->count > 1)
            slot_decide(slot, false, CAUSE_POLICY, "p=f32");
    }
}

// A user that takes any type for nothing: it reads only the shape, or converts anyway.
static bool is_indifferent(const Use *use, const Slot *user) {
    return (user->cause == CAUSE_SAVES_NO_CAST || user->cause == CAUSE_SAVES_CAST) &&
           user->values.count == 0 && user->uses.count == 1 &&
           op_has(use->node, OP_SHAPE_ONLY | OP_CONVERTS);
}

// One of onnxruntime's, by its mask or for lack of bf16. Neither is a reason for its weights.
static bool is_fused_layer_held_back(const Slot *user) {
    return (user->cause == CAUSE_MASK || user->cause == CAUSE_ILLEGAL) && user->node->def &&
           user->node->def->expand && op_class(user->node) == CLASS_ALLOW;
}

// An embedding of positions that is added on the way to a difference is no more delicate than the
// layers beside it. A grid of positions is.
static bool wants_exact(const Slot *user, const Value *constant) {
    if (user->cause == CAUSE_CANCELLATION || user->cause == CAUSE_LOGARITHM ||
        user->cause == CAUSE_QUANTIZED)
        return !op_has(user->node, OP_ELEMENTWISE | OP_MOVES) ||
               table_has_one_sign(value_literal(constant));
    return !is_fused_layer_held_back(user) && user->cause != CAUSE_SAVES_NO_CAST &&
           user->cause != CAUSE_SAVES_CAST && user->cause != CAUSE_POLICY;
}

typedef struct {
    bool half, fp32;
    bool exact;       // some user is in fp32 for a reason
    bool allowed;     // some user is on the allow list
    bool fp32_policy; // some user is in fp32 only because all arithmetic is
} Needs;

static Needs needs_of(const Plan *plan, const Value *constant) {
    Needs needs = {0};
    FOR_USES(use, constant) {
        const Slot *user = plan_use_slot(plan, use);
        bool is_half = user->is_half;
        if (is_indifferent(use, user)) {
            if (op_has(use->node, OP_SHAPE_ONLY))
                continue;
            const Value *result = use->node->outputs[0];
            const Slot *converted = plan->definitions[result->id];
            is_half = converted ? converted->is_half : result->type.dtype == plan->policy.half;
        }
        needs.half |= is_half;
        needs.fp32 |= !is_half;
        needs.exact |= !is_half && wants_exact(user, constant);
        needs.allowed |= op_class(use->node) == CLASS_ALLOW;
        needs.fp32_policy |= user->cause == CAUSE_POLICY || is_fused_layer_held_back(user);
    }
    return needs;
}

static void store(const Plan *plan, Slot *slot) {
    const Value *value = slot->values.items[0];
    const Literal *literal = value_literal(value);
    Needs needs = needs_of(plan, value);
    bool is_weight = needs.fp32_policy && (needs.allowed || literal_looks_learned(literal));
    if (!needs.fp32) {
        slot_decide(slot, needs.half, CAUSE_USERS, NULL);
    } else if (slot->stays_half || (!needs.exact && plan->policy.half_parameters &&
                                    (is_weight || literal->count >= HUGE_CONSTANT))) {
        slot_decide(slot, true, CAUSE_SIZE, NULL);
    } else {
        // A small one is stored twice. If it is a layer's weight, that copy keeps the name.
        bool names_half = needs.half && needs.allowed && literal->count < LARGE_CONSTANT &&
                          !value_is_graph_output(value);
        slot_decide(slot, names_half, CAUSE_USERS, NULL);
    }
}

void choose_storage(Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind != SLOT_WEIGHT || slot->cause)
            continue;
        store(plan, slot);
        FOR_USES(use, slot->values.items[0]) {
            Slot *user = plan_use_slot(plan, use);
            if (is_indifferent(use, user))
                slot_decide(user, slot->is_half,
                            slot->is_half ? CAUSE_SAVES_CAST : CAUSE_SAVES_NO_CAST, user->detail);
        }
    }
}
