// Widening is the precision pass run backward: its slots hold the tensors of one half type, and all
// that can become fp32 do. So what must stay half gets its casts, as an unknown operator does.
#include "ir/edit.h"
#include "ir/verify.h"
#include "passes/precision/precision.h"

static bool matches_any(const Patterns *globs, const char *name) {
    for (size_t i = 0; i < globs->count; i++)
        if (glob_matches(globs->items[i], name))
            return true;
    return false;
}

// An input or output that is to become the other half type gets there by way of fp32.
static bool changes_type(const Slot *slot, const Policy *policy) {
    if (slot->kind != SLOT_INPUT && slot->kind != SLOT_OUTPUT)
        return slot_can_be_half(slot);
    return (policy->widens && !policy->is_for_running) || policy->half_interface ||
           (slot->kind == SLOT_INPUT
                ? matches_any(&policy->half_inputs, slot->name)
                : policy->half_results || matches_any(&policy->half_outputs, slot->name));
}

static bool is_idle_cast(const Node *node) {
    return is_precision_cast(node) && node_input(node, 0)->type.dtype == DTYPE_F32 &&
           node->outputs[0]->type.dtype == DTYPE_F32;
}

// An output is known by its name, so there the Cast's operand is what goes.
static void bypass(Node *cast) {
    Value *from = node_input(cast, 0), *to = cast->outputs[0];
    Node *producer = from->producer;
    if (!value_is_graph_output(to)) {
        value_replace_uses(to, from);
        node_remove(cast);
    } else if (producer && producer->graph == cast->graph && !value_is_graph_output(from)) {
        size_t k = 0;
        while (producer->outputs[k] != from)
            k++;
        node_remove(cast);
        node_set_output(producer, k, to);
        value_replace_uses(from, to);
    }
}

static bool widen(Model *model, DType half, const Policy *policy) {
    Arena *scratch = scratch_arena();
    Plan *plan = plan_between(scratch, model, half, &(Policy){.half = DTYPE_F32});
    bool changes = false;
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        changes |= slot->is_half = changes_type(slot, policy);
        slot->cause = slot->cause ? slot->cause : CAUSE_POLICY;
    }
    if (changes) {
        plan_settle(plan);
        plan_apply(plan);
        FOR_ALL_NODES(node, model->graph)
            if (is_idle_cast(node))
                bypass(node);
        FOR_GRAPHS(graph, model->graph)
            graph_prune_values(graph);
        model_verify(model, "widening");
    }
    arena_free(scratch);
    return changes;
}

void pass_widen(Model *model, Policy *policy) {
    static const DType EACH[] = {DTYPE_F16, DTYPE_BF16};
    DTypeSet present = model_dtypes(model);
    for (size_t i = 0; i < COUNT_OF(EACH); i++)
        if (dtype_in(EACH[i], policy->widened) &&
            !(dtype_in(EACH[i], present) && widen(model, EACH[i], policy)))
            policy->widened &= ~ONLY(EACH[i]);
}
