#include "compile/plan_file.h"

#include "passes/precision/rescale.h"

static const char *graph_scope(Arena *arena, const Plan *plan, const Graph *graph) {
    const Node *owner = graph->owner;
    for (size_t i = 0; owner && i < owner->attributes.count; i++) {
        const Attribute *attribute = &owner->attributes.items[i];
        for (size_t j = 0; attribute_holds_graphs(attribute) && j < attribute->count; j++) {
            if (attribute->graphs[j] != graph)
                continue;
            const char *outer = graph_scope(arena, plan, owner->graph);
            return arena_format(arena, "%s%s%s/%s%.0zu", outer, *outer ? "/" : "",
                                plan->nodes[owner->id].output, attribute->name, j);
        }
    }
    return "";
}

const char *slot_scope(Arena *arena, const Plan *plan, const Slot *slot) {
    if (slot->kind == SLOT_OUTPUT)
        return "";
    return graph_scope(arena, plan, slot->node ? slot->node->graph : slot->values.items[0]->graph);
}

const char *slot_list(SlotKind kind) {
    static const char *const LISTS[] = {[SLOT_NODE] = "nodes",
                                        [SLOT_WEIGHT] = "weights",
                                        [SLOT_INPUT] = "inputs",
                                        [SLOT_OUTPUT] = "outputs"};
    return LISTS[kind];
}

typedef struct {
    Arena *arena;
    const Plan *plan;
    bool for_explaining;
    json_t *root;
} Writer;

static json_t *put_entry(const Writer *writer, SlotKind kind, const char *name, const char *scope) {
    json_t *entry = put_object(json_object_get(writer->root, slot_list(kind)), NULL);
    put_text(entry, "name", name);
    if (*scope)
        put_text(entry, "graph", scope);
    return entry;
}

static json_t *put_node(const Writer *writer, const PlannedNode *planned) {
    const Node *node = planned->node;
    json_t *entry = put_entry(writer, SLOT_NODE, node->name,
                              graph_scope(writer->arena, writer->plan, node->graph));
    put_text(entry, "op", node->op_type);
    put_text(entry, "output", planned->output);
    return entry;
}

static void put_decision(const Writer *writer, json_t *entry, const Slot *slot) {
    put_text(entry, "precision", dtype_name(slot->is_half ? writer->plan->policy.half : DTYPE_F32));
    put_text(entry, "reason", cause_name(slot->cause));
    if (slot->detail)
        put_text(entry, "detail", slot->detail);
    if (writer->for_explaining)
        put_text(entry, "text", cause_text(slot->cause));
}

static void put_rescale(json_t *entry, const PlannedNode *planned) {
    json_t *exponents = put_array(entry, "rescale");
    for (size_t i = 0; i < COUNT_OF(planned->exponents); i++)
        put_integer(exponents, NULL, planned->exponents[i]);
}

static void put_node_decisions(const Writer *writer, const PlannedNode *planned) {
    for (size_t i = 0; i < planned->slots.count; i++) {
        json_t *entry = put_node(writer, planned);
        put_text(entry, "variable", planned->slots.items[i]->name);
        put_decision(writer, entry, planned->slots.items[i]);
        if (is_rescaled(planned))
            put_rescale(entry, planned);
    }
    if (planned->slots.count || !writer->for_explaining)
        return;
    json_t *entry = put_node(writer, planned);
    const Value *output = node_output(planned->node, 0);
    const Slot *weight = output ? writer->plan->definitions[output->id] : NULL;
    if (weight) {
        put_decision(writer, entry, weight);
        return;
    }
    DType precision = node_precision(planned->node);
    put_text(entry, "precision", precision ? dtype_name(precision) : "none");
    put_text(entry, "reason", cause_name(CAUSE_NONE));
    put_text(entry, "text", precision ? "half already" : "it works on integers or unknown types");
}

void put_dtypes(json_t *list, DTypeSet dtypes) {
    for (DType dtype = DTYPE_UNKNOWN; dtype < DTYPE_COUNT; dtype++)
        if (dtype_in(dtype, dtypes))
            put_text(list, NULL, dtype_name(dtype));
}

json_t *plan_json(Arena *arena, const Plan *plan, bool for_explaining) {
    Writer writer = {arena, plan, for_explaining, json_own(arena, json_object())};
    put_text(writer.root, "format", "ampc-plan");
    const Policy *policy = &plan->policy;
    bool is_newer = count_rescaled(plan) || policy->target || policy->widens || policy->widened;
    put_integer(writer.root, "version", is_newer ? PLAN_VERSION : FIRST_PLAN_VERSION);
    put_text(writer.root, "dtype", policy_dtype_name(policy));
    put_text(writer.root, "policy", policy_types_text(arena, policy));
    if (policy->target)
        put_text(writer.root, "target", TARGET_NAMES[policy->target]);
    if (policy->widened)
        put_dtypes(put_array(writer.root, "widened"), policy->widened);
    put_integer(writer.root, "opset", opset_version(&plan->model->opsets, ""));
    static const SlotKind ORDER[] = {SLOT_INPUT, SLOT_OUTPUT, SLOT_NODE, SLOT_WEIGHT};
    for (size_t i = 0; i < COUNT_OF(ORDER); i++)
        put_array(writer.root, slot_list(ORDER[i]));

    for (size_t i = 0; i < plan->order.count; i++)
        if (!is_scaling(plan->order.items[i]))
            put_node_decisions(&writer, plan->order.items[i]);
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        // Left out, a weight goes on following its users when someone edits their lines.
        if (slot->kind == SLOT_NODE || slot->cause == CAUSE_RESCALE ||
            (slot->cause == CAUSE_USERS && !for_explaining))
            continue;
        const char *scope = slot_scope(arena, plan, slot);
        put_decision(&writer, put_entry(&writer, slot->kind, slot->name, scope), slot);
    }
    return writer.root;
}
