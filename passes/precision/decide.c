// The order of the decisions is their precedence: legality, the user's rules, the target and the
// lists, the protections, and last the number of casts.
#include "ir/clone.h"
#include "ir/schema.h"
#include "ops/quantize/groups.h"
#include "passes/precision/rescale.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

const char *node_detail(const Plan *plan, const Node *node) {
    return arena_format(plan->arena, "%s '%s'", node->op_type, node_label(node));
}

void protect_slot(Slot *slot, Cause cause, const char *detail) {
    if (!slot || slot->kind != SLOT_NODE || (slot->cause && !slot->is_half))
        return;
    if (!slot->is_forced)
        slot_decide(slot, false, cause, detail);
    else if (!slot->overridden)
        slot->overridden = cause;
}

void protect_node(const Plan *plan, const Node *node, Cause cause, const char *detail) {
    const PlannedNode *planned = &plan->nodes[node->id];
    for (size_t i = 0; i < planned->slots.count; i++)
        protect_slot(planned->slots.items[i], cause, detail);
}

static void apply_lists(const Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind != SLOT_NODE || slot->cause || slot->is_forced)
            continue;
        PrecisionClass listed = op_class(slot->node);
        if (listed != CLASS_FOLLOW)
            slot_decide(slot, listed == CLASS_ALLOW,
                        listed == CLASS_ALLOW ? CAUSE_ALLOW_LIST : CAUSE_DENY_LIST, NULL);
    }
}

// This comes after the protections, which still say which weights may be stored in half.
static void compute_in_fp32(const Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind == SLOT_NODE && !slot->is_forced && (!slot->cause || slot->is_half))
            slot_decide(slot, false, CAUSE_POLICY, "c=f32");
    }
}

static void protect(Plan *plan, Layers *layers, Progress *progress) {
    protect_quantized(plan, layers);
    protect_normalizations(plan);
    protect_from_constants(plan, progress);
    protect_indices(plan, layers);
    protect_differences(plan, layers);
    protect_long_sums(plan);
    protect_loop_states(plan, layers);
}

void plan_constrain(Plan *plan, Progress *progress) {
    Arena *scratch = scratch_arena();
    Layers *layers = find_layers(scratch, plan->model);
    apply_rules(plan);
    choose_interface(plan);
    apply_target(plan, layers);
    choose_masks(plan);
    apply_lists(plan);
    protect(plan, layers, progress);
    choose_mask_sources(plan);
    arena_free(scratch);
    if (!plan->policy.half_compute)
        compute_in_fp32(plan);
    if (!plan->policy.half_parameters)
        keep_master_weights(plan);
}

void plan_settle(Plan *plan) {
    reconcile_masks(plan);
    settle_followers(plan);
    choose_storage(plan);
}

void plan_decide(Plan *plan, Progress *progress) {
    plan_constrain(plan, progress);
    plan_settle(plan);
}

Plan *plan_copy(Arena *arena, const Plan *plan) {
    Plan *copy = plan_new(arena, model_clone(arena, plan->model), &plan->policy);
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *from = plan->slots.items[i];
        slot_decide(copy->slots.items[i], from->is_half, from->cause, from->detail);
        copy->slots.items[i]->is_forced = from->is_forced;
        copy->slots.items[i]->stays_half = from->stays_half;
        copy->slots.items[i]->overridden = from->overridden;
    }
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *from = plan->order.items[i];
        copy->order.items[i]->output = from->output;
        memcpy(copy->order.items[i]->exponents, from->exponents, sizeof from->exponents);
    }
    return copy;
}

static void inherit_slot(Slot *slot, const Slot *from) {
    if (from->cause == CAUSE_SAVES_CAST || from->cause == CAUSE_SAVES_NO_CAST) {
        // A rule made it follow, unless it does so anyway.
        slot->is_forced = from->detail || op_class(slot->node) != CLASS_FOLLOW;
    } else if (slot_can_be_half(from)) {
        slot_decide(slot, from->is_half, from->cause, from->detail);
        slot->is_forced = from->cause == CAUSE_RULE;
    }
}

void plan_inherit(Plan *plan, const Plan *saved) {
    for (size_t i = 0; saved && i < plan->order.count; i++) {
        const PlannedNode *to = plan->order.items[i];
        const Node *original = to->node->provenance.source;
        // What training adds to its copy of the model stands for no node of the file.
        bool is_planned = original && original->provenance.source;
        const PlannedNode *from = is_planned ? &saved->nodes[original->id] : NULL;
        for (size_t j = 0; from && from->slots.count && j < to->slots.count; j++) {
            // A newer opset may have split a type variable in two.
            const Slot *match = from->slots.items[from->slots.count == to->slots.count ? j : 0];
            if (slot_can_be_half(to->slots.items[j]) && is_rescaled(from))
                slot_decide(to->slots.items[j], false, CAUSE_LARGE_VALUES, "a rescale in the plan");
            else if (slot_can_be_half(to->slots.items[j]))
                inherit_slot(to->slots.items[j], match);
        }
    }
}

bool plan_is_empty(const Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++)
        if (plan->slots.items[i]->is_half)
            return false;
    return true;
}

// It gave bf16 to nearly all operators. Older runtimes would refuse a model of a later one.
enum { LAST_OPSET_RAISED_TO = 22 };

static int64_t first_opset_with(const char *op_type, size_t input, DType half, int64_t from) {
    for (int64_t opset = from; opset <= LAST_OPSET_RAISED_TO; opset++) {
        const Schema *schema = schema_find("", op_type, opset);
        if (schema && variable_allows(&schema->variables[schema_variable(schema->inputs, input)],
                                      tensor_type(half)))
            return opset;
    }
    return from;
}

int64_t opset_needed_for(const Model *model, const Policy *policy) {
    int64_t own = opset_version(&model->opsets, "");
    int64_t needed = first_opset_with("Cast", 0, policy->half, own);
    FOR_ALL_NODES(node, model->graph) {
        bool unpacks_weight = is_dequantizer(node) && op_class(node) == CLASS_FOLLOW;
        size_t input = unpacks_weight; // its scales give its result their type
        const Value *operand = node_input(node, input);
        if (policy->half_compute && (op_class(node) == CLASS_ALLOW || unpacks_weight) &&
            !*node->domain && operand && operand->type.dtype == DTYPE_F32)
            needed = MAX(needed, first_opset_with(node->op_type, input, policy->half, own));
    }
    return needed;
}
