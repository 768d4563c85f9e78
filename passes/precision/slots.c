// Finds a model's slots, and which of them can be half at all.
#include "ir/schema.h"
#include "ops/constant.h"
#include "passes/precision/target.h"

static bool is_open(const Plan *plan, const Value *value) {
    return value && value->type.dtype == plan->from;
}

static Slot *slot_new(Plan *plan, SlotKind kind, const char *name) {
    Slot *slot = NEW(plan->arena, Slot);
    *slot = (Slot){.id = (uint32_t)plan->slots.count, .kind = kind, .name = name};
    PUSH(plan->arena, plan->slots, slot);
    return slot;
}

static Slot *node_slot_new(Plan *plan, Node *node, const char *name) {
    Slot *slot = slot_new(plan, SLOT_NODE, name);
    slot->node = node;
    PUSH(plan->arena, plan->nodes[node->id].slots, slot);
    if (op_has(node, OP_KEEPS_TYPES))
        slot->cause = CAUSE_ILLEGAL;
    return slot;
}

static void add_use(Plan *plan, Slot *slot, Use *use) {
    if (use && is_open(plan, use->value)) {
        plan->nodes[use->node->id].uses[use_index(use)] = slot;
        PUSH(plan->arena, slot->uses, use);
    }
}

static void add_value(Plan *plan, Slot *slot, Value *value) {
    if (is_open(plan, value)) {
        plan->definitions[value->id] = slot;
        PUSH(plan->arena, slot->values, value);
    }
}

static void require_legal(const Plan *plan, Slot *slot, int variable, const Value *value) {
    Type narrowed = {value->type.container, plan->policy.half};
    if (!variable_allows(&slot->node->schema->variables[variable], narrowed))
        slot->cause = CAUSE_ILLEGAL;
}

static void add_weight(Plan *plan, Value *value) {
    Slot *slot = slot_new(plan, SLOT_WEIGHT, value->name);
    add_value(plan, slot, value);
    const Node *node = value->producer;
    if (value_literal(value)->sparse_values ||
        (node && !variable_allows(&node->schema->variables[0], tensor_type(plan->policy.half))))
        slot->cause = CAUSE_ILLEGAL;
}

static void add_unknown_operator(Plan *plan, Node *node) {
    Slot *slot = node_slot_new(plan, node, "all");
    slot->cause = CAUSE_UNKNOWN_OPERATOR;
    slot->detail = node->misfit;
    for (size_t i = 0; i < node->input_count; i++)
        add_use(plan, slot, &node->inputs[i]);
    for (size_t i = 0; i < node->output_count; i++)
        add_value(plan, slot, node->outputs[i]);
}

static void add_channels(Plan *plan, Node *node) {
    Channels channels = {0};
    node->def->channels(plan->arena, node, &channels);
    int variable = schema_variable(node->schema->outputs, 0);
    for (size_t i = 0; i < channels.count; i++) {
        const Channel *channel = &channels.items[i];
        if (!is_open(plan, channel->inner_input ? channel->inner_input
                                                : channel->inner_outputs[0]->value))
            continue;
        const char *name =
            arena_format(plan->arena, "%s%zu", node->schema->variables[variable].name, i);
        Slot *slot = node_slot_new(plan, node, name);
        slot->is_channel = true;
        add_use(plan, slot, channel->outer_input);
        add_use(plan, slot, channel->inner_outputs[0]);
        add_use(plan, slot, channel->inner_outputs[1]);
        add_value(plan, slot, channel->inner_input);
        add_value(plan, slot, channel->outer_output);
        if (channel->outer_input && channel->outer_input->value)
            require_legal(plan, slot,
                          schema_variable(node->schema->inputs, use_index(channel->outer_input)),
                          channel->outer_input->value);
        if (channel->outer_output)
            require_legal(plan, slot, variable, channel->outer_output);
    }
}

// The slot of a result whose type variable no input binds.
static Slot *free_result_slot(Plan *plan, Node *node, const char *name) {
    const ResultType *rule = &node->def->result;
    size_t like = rule->like ? (size_t)__builtin_ctz(rule->like) : SIZE_MAX;
    Slot *followed = like < node->input_count ? plan->nodes[node->id].uses[like] : NULL;
    if (followed && !op_stated_type(node).dtype)
        return followed;
    Slot *slot = node_slot_new(plan, node, name);
    slot->sets_attribute = rule->attribute && !rule->is_fixed;
    if (!slot->sets_attribute) {
        slot->cause = CAUSE_ILLEGAL;
        if (followed)
            followed->cause = CAUSE_ILLEGAL;
    }
    return slot;
}

static void add_type_variables(Plan *plan, Node *node) {
    const Schema *schema = node->schema;
    Slot *by_variable[MAX_TYPE_VARIABLES] = {0}, *latest = NULL;
    bool is_tied = op_has(node, OP_ONE_PRECISION), has_untyped_input = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        has_untyped_input |= input && !input->type.dtype;
        if (!is_open(plan, input))
            continue;
        int variable = schema_variable(schema->inputs, i);
        Slot **slot = &by_variable[variable];
        if (!*slot)
            *slot = is_tied && latest ? latest
                                      : node_slot_new(plan, node, schema->variables[variable].name);
        latest = *slot;
        add_use(plan, *slot, &node->inputs[i]);
        require_legal(plan, *slot, variable, input);
        if (input_in(i, node->def->fp32_inputs) && plan->from == DTYPE_F32)
            (*slot)->cause = CAUSE_ILLEGAL;
    }
    if (is_tied && latest && has_untyped_input)
        latest->cause = CAUSE_ILLEGAL;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!is_open(plan, node->outputs[i]))
            continue;
        int variable = schema_variable(schema->outputs, i);
        Slot **slot = &by_variable[variable];
        if (!*slot)
            *slot = free_result_slot(plan, node, schema->variables[variable].name);
        add_value(plan, *slot, node->outputs[i]);
        require_legal(plan, *slot, variable, node->outputs[i]);
    }
}

static void add_node(Plan *plan, Node *node) {
    PlannedNode *planned = &plan->nodes[node->id];
    planned->output = node_output_name(node);
    PUSH(plan->arena, plan->order, planned);
    if (!node->def)
        add_unknown_operator(plan, node);
    else if (node->def->channels)
        add_channels(plan, node);
    else if (is_open(plan, node_output(node, 0)) && value_literal(node->outputs[0]))
        add_weight(plan, node->outputs[0]);
    else
        add_type_variables(plan, node);
}

static void add_interface(Plan *plan, const Graph *graph) {
    bool lists_weights = lists_weights_as_inputs(graph->model);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (is_open(plan, input) && !default_is_weight(input, lists_weights))
            add_value(plan, slot_new(plan, SLOT_INPUT, input->name), input);
    }
    Map outputs = {0}; // a value may be listed twice
    for (size_t i = 0; i < graph->results->input_count; i++) {
        Use *output = &graph->results->inputs[i];
        if (!is_open(plan, output->value))
            continue;
        const char *name = output->value->name;
        if (!map_get(&outputs, name))
            map_put(plan->arena, &outputs, name, slot_new(plan, SLOT_OUTPUT, name));
        add_use(plan, map_get(&outputs, name), output);
    }
}

static Slot *boundary_slot_new(Plan *plan, const Graph *graph) {
    size_t position = plan->nodes[graph->owner->id].slots.count;
    Slot *slot =
        node_slot_new(plan, graph->owner, arena_format(plan->arena, "subgraph%zu", position));
    slot->cause = graph->owner->def ? CAUSE_ILLEGAL : CAUSE_UNKNOWN_OPERATOR;
    return slot;
}

// What crosses a subgraph's boundary outside any channel keeps its type.
static void fix_boundary(Plan *plan, const Graph *graph) {
    Slot *fixed = NULL;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (!is_open(plan, input) || plan->definitions[input->id] || input->initializer)
            continue;
        fixed = fixed ? fixed : boundary_slot_new(plan, graph);
        add_value(plan, fixed, input);
    }
    for (size_t i = 0; i < graph->results->input_count; i++) {
        Use *output = &graph->results->inputs[i];
        if (!is_open(plan, output->value) || plan_use_slot(plan, output))
            continue;
        fixed = fixed ? fixed : boundary_slot_new(plan, graph);
        add_use(plan, fixed, output);
    }
}

static void prepare_node(Plan *plan, Node *node) {
    plan->nodes[node->id].node = node;
    plan->nodes[node->id].uses = NEW_ARRAY(plan->arena, Slot *, node->input_count);
}

Plan *plan_between(Arena *arena, Model *model, DType from, const Policy *policy) {
    Plan *plan = NEW(arena, Plan);
    *plan = (Plan){arena,
                   model,
                   *policy,
                   from,
                   .nodes = NEW_ARRAY(arena, PlannedNode, model->node_count),
                   .definitions = NEW_ARRAY(arena, Slot *, model->value_count)};
    FOR_GRAPHS(graph, model->graph) {
        prepare_node(plan, graph->results);
        FOR_NODES(node, graph)
            prepare_node(plan, node);
    }
    add_interface(plan, model->graph);
    FOR_ALL_NODES(node, model->graph)
        add_node(plan, node);
    FOR_GRAPHS(graph, model->graph) {
        if (graph->owner)
            fix_boundary(plan, graph);
        for (size_t i = 0; i < graph->initializers.count; i++) {
            Value *weight = graph->initializers.items[i];
            if (is_open(plan, weight) && !plan->definitions[weight->id])
                add_weight(plan, weight);
        }
    }
    return plan;
}

Plan *plan_new(Arena *arena, Model *model, const Policy *policy) {
    Plan *plan = plan_between(arena, model, DTYPE_F32, policy);
    if (policy->target == TARGET_ONNXRUNTIME && policy->half_compute) {
        plan->masks = find_masks(arena, model);
        plan->mask_count = model->value_count;
    }
    return plan;
}
