// The rule that fixes a mixed model.
#include "calibrate/calibrate.h"
#include "check/fault.h"
#include "ir/clone.h"
#include "passes/precision/naming.h"
#include "passes/precision/steps.h"

// By the original's id, which its clones share.
static bool *half_nodes(Arena *arena, const Model *original, const Trace *trace) {
    bool *is_half = NEW_ARRAY(arena, bool, original->node_count);
    FOR_ALL_NODES(node, trace->mixed->graph) {
        const Node *matched = trace->matching.nodes[node->id];
        if (matched)
            is_half[matched->id] = dtype_in(node_precision(node), HALVES);
    }
    return is_half;
}

// What only moves activations is left to follow, so that the flag need not list it.
static bool is_left_open(const Plan *plan, const Slot *slot) {
    bool reads_weight = false;
    for (size_t i = 0; i < slot->uses.count; i++)
        reads_weight |= plan->definitions[slot->uses.items[i]->value->id]->kind == SLOT_WEIGHT;
    return op_has(slot->node, OP_SHAPE_ONLY) || (op_has(slot->node, OP_MOVES) && !reads_weight) ||
           !*slot->node->name;
}

static Plan *mirror(Arena *arena, const Model *original, const bool *is_half, DType half) {
    Policy policy = DEFAULT_POLICY;
    policy.half = half;
    Plan *plan = plan_new(arena, model_clone(arena, original), &policy);
    choose_interface(plan);
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->kind != SLOT_NODE || slot->cause)
            continue;
        if (!is_half[slot->node->id])
            slot_decide(slot, false, CAUSE_DENY_LIST, NULL);
        else if (!is_left_open(plan, slot))
            slot_decide(slot, true, CAUSE_ALLOW_LIST, NULL);
    }
    return plan;
}

static bool was_promoted(const PlannedNode *planned) {
    for (size_t i = 0; i < planned->slots.count; i++)
        if (cause_is_protection(planned->slots.items[i]->cause))
            return true;
    return false;
}

static void put_promoted(json_t *report, const Plan *plan, double error) {
    NodeList promoted = {0}, others = {0};
    bool is_promoted = false;
    for (size_t i = 0; i < plan->order.count; i++) {
        const Node *node = plan->order.items[i]->node, *whole = expanded_from(node);
        is_promoted |= was_promoted(plan->order.items[i]);
        if (whole && node->next && expanded_from(node->next) == whole)
            continue; // a rule can name only the fused node, which moves with any of its parts
        NodeList *list = is_promoted ? &promoted : &others;
        if (*node->name) // or else it is ampc's own, which no rule will meet
            PUSH(plan->arena, *list, whole ? whole : node);
        is_promoted = false;
    }
    if (!promoted.count)
        return;
    json_t *fix = put_object(report, "mend"), *nodes = put_array(fix, "nodes");
    for (size_t i = 0; i < promoted.count; i++)
        put_text(nodes, NULL, promoted.items[i]->name);
    Patterns rules = rules_naming(plan->arena, promoted, others);
    Text list = text_new(plan->arena);
    for (size_t i = 0; i < rules.count; i++)
        text_add(&list, "%s%s", i ? "," : "", rules.items[i]);
    put_text(fix, "deny", list.chars);
    put_text(fix, "flag", deny_flag(plan->arena, rules));
    put_real(fix, "error", error);
}

void put_fix(json_t *report, const EvalSet *set, const Trace *trace, const Fault *fault,
             DType half) {
    Arena *scratch = scratch_arena();
    const Model *original = set->reference.source;
    Plan *plan = mirror(scratch, original, half_nodes(scratch, original, trace), half);
    // The mirror has the original's constants, so it would not show one that was clamped.
    const Node *culprit =
        fault->value && fault->kind != FAULT_DRIFT ? node_to_name(trace, fault->value) : NULL;
    if (culprit)
        protect_node(plan, culprit, CAUSE_OUTPUT_ERROR, NULL);
    protect_ranges(plan, set->ranges);
    put_promoted(report, plan, settle_within(plan, set));
    arena_free(scratch);
}
