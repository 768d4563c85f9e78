// What `convert` says about its result.
#include "compile/plan_file.h"
#include "ops/constant.h"
#include "passes/precision/rescale.h"
#include "report/report.h"

typedef struct {
    int64_t half, fp32, other;
} Split;

static void add_to(Split *split, DType dtype, int64_t amount) {
    *(dtype_in(dtype, HALVES) ? &split->half
      : dtype == DTYPE_F32    ? &split->fp32
                              : &split->other) += amount;
}

static void put_split(json_t *root, const char *key, Split split) {
    json_t *object = put_object(root, key);
    put_integer(object, "half", split.half);
    put_integer(object, "fp32", split.fp32);
    put_integer(object, "other", split.other);
}

static void put_counts(json_t *root, const Plan *plan) {
    Split nodes = {0}, weights = {0};
    for (size_t i = 0; i < plan->order.count; i++) {
        const Node *node = plan->order.items[i]->node;
        const Literal *literal = node_output(node, 0) ? value_literal(node->outputs[0]) : NULL;
        if (literal)
            add_to(&weights, literal->dtype, literal->count);
        else
            add_to(&nodes, node_precision(node), 1);
    }
    FOR_GRAPHS(graph, plan->model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            const Literal *literal = graph->initializers.items[i]->initializer;
            add_to(&weights, literal->dtype, literal->count);
        }
    put_split(root, "nodes", nodes);
    put_split(root, "weight_elements", weights);
}

// The entry for a reason, which holds the first node to have it as an example.
static json_t *count_reason(json_t *list, Cause cause, const Slot *slot) {
    json_t *entry = NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (same(json_string_value(json_object_get(json_array_get(list, i), "reason")),
                 cause_name(cause)))
            entry = json_array_get(list, i);
    if (!entry) {
        entry = put_object(list, NULL);
        put_text(entry, "reason", cause_name(cause));
        put_text(entry, "text", cause_text(cause));
        put_text(entry, "example", slot->node ? node_label(slot->node) : slot->name);
        if (slot->detail)
            put_text(entry, "detail", slot->detail);
        put_object(entry, "operators");
    }
    put_integer(entry, "count", json_integer_value(json_object_get(entry, "count")) + 1);
    return json_object_get(entry, "operators");
}

static void count_slot(Arena *arena, json_t *list, Cause cause, const Slot *slot) {
    json_t *operators = count_reason(list, cause, slot);
    const char *name = slot->node ? utf8_text(arena, slot->node->op_type) : "weight";
    put_integer(operators, name, json_integer_value(json_object_get(operators, name)) + 1);
}

static void put_reasons(Arena *arena, json_t *root, const Plan *plan) {
    json_t *kept = put_array(root, "kept_in_fp32"), *protected = put_array(root, "protected");
    json_t *overridden = put_array(root, "overridden");
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        const Slot *slot = planned->slots.count ? planned->slots.items[0] : NULL;
        if (slot && node_precision(planned->node) == DTYPE_F32 && !plan->policy.widens)
            count_slot(arena, cause_is_protection(slot->cause) ? protected : kept, slot->cause,
                       slot);
    }
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        if (slot->is_half && slot->overridden)
            count_slot(arena, overridden, slot->overridden, slot);
    }
}

static void put_out_of_range(json_t *list, const OutOfRangeList *found) {
    for (size_t i = 0; i < found->count; i++) {
        json_t *entry = put_object(list, NULL);
        put_text(entry, "name", found->items[i].name);
        put_integer(entry, "count", found->items[i].count);
        put_real(entry, "value", found->items[i].value);
        put_real(entry, "became", found->items[i].became);
    }
}

json_t *summary_json(Arena *arena, const Conversion *conversion) {
    const Plan *plan = conversion->plan;
    json_t *root = json_own(arena, json_object());
    put_text(root, "dtype", policy_dtype_name(&plan->policy));
    put_text(root, "target", TARGET_NAMES[plan->policy.target]);
    put_text(root, "policy", policy_types_text(arena, &plan->policy));
    put_integer(root, "opset", opset_version(&plan->model->opsets, ""));
    put_integer(root, "size_before", (int64_t)model_file_size(conversion->source->ir));
    put_counts(root, plan);
    put_integer(root, "casts", (int64_t)conversion->casts);
    put_integer(root, "rescaled", (int64_t)count_rescaled(plan));
    put_integer(root, "inlined_calls", (int64_t)conversion->inlined_calls);
    put_integer(root, "casts_for_portability", (int64_t)conversion->target_saves);
    put_integer(root, "tied_elements", conversion->tied);
    put_dtypes(put_array(root, "widened"), plan->policy.widened);
    put_out_of_range(put_array(root, "out_of_range"), &conversion->out_of_range);
    json_t *idle = put_array(root, "idle_rules");
    for (size_t i = 0; i < conversion->idle_rules.count; i++)
        put_text(idle, NULL, conversion->idle_rules.items[i]);
    put_reasons(arena, root, plan);
    put_json(root, "accuracy",
             conversion->accuracy ? json_deep_copy(conversion->accuracy) : json_null());
    put_json(root, "probe", conversion->probe ? json_deep_copy(conversion->probe) : json_null());
    if (conversion->why_not_probed)
        put_text(root, "probe_skipped", conversion->why_not_probed);
    else
        put_json(root, "probe_skipped", json_null());
    return root;
}
