// The user's rules and globs, matched against the model.
#include <strings.h>

#include "passes/precision/rescale.h"
#include "passes/precision/steps.h"

typedef enum { NO_MATCH, MATCHES_OPERATOR, MATCHES_NODE_GLOB, MATCHES_NODE_NAME } Strength;

static bool names_node(const char *pattern, const Node *node, const char *output,
                       bool (*matches)(const char *, const char *)) {
    return (*node->name && matches(pattern, node->name)) || matches(pattern, output);
}

// `output` is what the user's model calls the node's first output.
static Strength match(const Rule *rule, const Node *node, const char *output) {
    if (rule->is_literal && rule->names_nodes)
        return *node->name && same(rule->pattern, node->name) ? MATCHES_NODE_NAME : NO_MATCH;
    if (rule->is_literal)
        return same(rule->pattern, node->op_type) ? MATCHES_OPERATOR : NO_MATCH;
    if (!rule->names_nodes)
        return strcasecmp(rule->pattern, node->op_type) == 0 ||
                       glob_matches(rule->pattern, node->op_type)
                   ? MATCHES_OPERATOR
                   : NO_MATCH;
    if (names_node(rule->pattern, node, output, same))
        return MATCHES_NODE_NAME;
    return names_node(rule->pattern, node, output, glob_matches) ? MATCHES_NODE_GLOB : NO_MATCH;
}

// A rule for a function call, a branch or a loop covers what is inside it.
static const Node *enclosing(const Node *node) {
    return node->call ? node->call : node->graph->owner;
}

// The strongest match wins, then the innermost, then the last given.
static const Rule *rule_for(const Policy *policy, const PlannedNode *planned, bool *matched) {
    const Rule *best = NULL;
    Strength best_strength = NO_MATCH;
    for (const Node *node = planned->node; node; node = enclosing(node))
        for (size_t i = policy->rules.count; i-- > 0;) {
            const char *output = node == planned->node ? planned->output : node_output_name(node);
            Strength strength = match(&policy->rules.items[i], node, output);
            matched[i] |= strength != NO_MATCH;
            if (strength > best_strength) {
                best = &policy->rules.items[i];
                best_strength = strength;
            }
        }
    return best;
}

const bool *match_rules(Arena *arena, const Plan *plan) {
    bool *matched = NEW_ARRAY(arena, bool, plan->policy.rules.count);
    for (size_t i = 0; i < plan->order.count; i++)
        rule_for(&plan->policy, plan->order.items[i], matched);
    return matched;
}

static _Noreturn void fail_unmatched(const Plan *plan, const Rule *rule) {
    Nearest type = {rule->pattern}, name = {rule->pattern};
    for (size_t i = 0; i < plan->order.count; i++)
        for (const Node *node = plan->order.items[i]->node; node; node = node->call) {
            nearest_offer(&type, node->op_type);
            nearest_offer(&name, node->name);
            nearest_offer(&name, node_output_name(node));
        }
    const char *text = rule_text(plan->arena, rule);
    if (!type.best)
        fail("%s matches nothing, as the model has no nodes", text);
    // A name that was given as a type, or the reverse, is a likely slip.
    bool offer_name = name.best && (rule->names_nodes ? type.distance > 0 : name.distance == 0);
    if (!rule->names_nodes && !offer_name && type.distance > strlen(rule->pattern) / 2)
        fail("%s matches no operator of this model; 'ampc inspect' lists them, and node:GLOB picks "
             "nodes by name",
             text);
    fail("%s matches no %s; did you mean %s%s?", text, rule->names_nodes ? "node" : "operator",
         offer_name ? "node:" : "", offer_name ? name.best : type.best);
}

static void reopen_weights(const Plan *plan, const Slot *user) {
    for (size_t i = 0; i < user->uses.count; i++) {
        Slot *source = plan->definitions[user->uses.items[i]->value->id];
        if (source->kind == SLOT_WEIGHT && source->cause != CAUSE_ILLEGAL &&
            source->cause != CAUSE_RULE)
            slot_decide(source, false, CAUSE_NONE, NULL);
    }
}

// Making the fp32 side of a cast to or from half a half too would only add another such cast.
static bool is_half_boundary(const Plan *plan, const Node *node) {
    return node && node_is(node, "Cast") &&
           (node_input(node, 0)->type.dtype == plan->policy.half ||
            node->outputs[0]->type.dtype == plan->policy.half);
}

static void force(const Plan *plan, Slot *slot, const Rule *rule, const char *text) {
    if (!slot_can_be_half(slot) ||
        (rule->precision == CLASS_ALLOW && is_half_boundary(plan, slot->node)))
        return;
    slot->is_forced = true;
    slot_decide(slot, rule->precision == CLASS_ALLOW,
                rule->precision == CLASS_FOLLOW ? CAUSE_NONE : CAUSE_RULE, text);
    reopen_weights(plan, slot); // a replayed plan has stored them for the old precision
}

void apply_rules(Plan *plan) {
    const Policy *policy = &plan->policy;
    bool *matched = NEW_ARRAY(plan->arena, bool, policy->rules.count);
    const char **texts = NEW_ARRAY(plan->arena, const char *, policy->rules.count);
    for (size_t i = 0; i < policy->rules.count; i++)
        texts[i] = rule_text(plan->arena, &policy->rules.items[i]);

    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        const Rule *rule = is_scaling(planned) ? NULL : rule_for(policy, planned, matched);
        if (!rule)
            continue;
        const char *text = texts[rule - policy->rules.items];
        for (size_t j = 0; j < planned->slots.count; j++)
            force(plan, planned->slots.items[j], rule, text);
        // A Constant node has a weight in place of slots. Only denying it says anything new.
        const Value *output = node_output(planned->node, 0);
        Slot *weight = output ? plan->definitions[output->id] : NULL;
        if (weight && weight->kind == SLOT_WEIGHT && rule->precision == CLASS_DENY)
            force(plan, weight, rule, text);
    }
    for (size_t i = 0; i < policy->rules.count; i++)
        if (!matched[i] && !policy->rules.items[i].is_literal)
            fail_unmatched(plan, &policy->rules.items[i]);
}

typedef struct {
    const PlannedNode *first; // of the nodes that it could not move
    size_t unmoved;
    bool decides, has_floats;
} Effect;

static bool computes_in_half_already(const PlannedNode *planned) {
    return dtype_in(node_precision(planned->node), HALVES) && !op_has(planned->node, OP_CONVERTS);
}

// Its slot for the data, if the rule asks for what that cannot be.
static const Slot *stuck_slot(const PlannedNode *planned, const Rule *rule) {
    const Slot *slot = planned->slots.count ? planned->slots.items[0] : NULL;
    return slot && rule->precision != CLASS_DENY &&
                   (!slot_can_be_half(slot) || slot->cause == CAUSE_SEQUENCE)
               ? slot
               : NULL;
}

static const char *why_idle(const Plan *plan, const Rule *rule, const Effect *effect) {
    const char *text = rule_text(plan->arena, rule);
    if (!effect->first)
        return arena_format(plan->arena,
                            "%s has no effect: the nodes that it matches have no floats", text);
    const Slot *slot = stuck_slot(effect->first, rule);
    const char *detail =
        slot && slot->detail ? arena_format(plan->arena, " (%s)", slot->detail) : "";
    const char *others =
        effect->unmoved > 1 ? arena_format(plan->arena, " and %zu more", effect->unmoved - 1) : "";
    return arena_format(plan->arena, "%s has no effect on %s%s: %s%s", text,
                        node_detail(plan, effect->first->node), others,
                        slot ? cause_text(slot->cause)
                             : "it is half already, and --dtype fp32 widens a model",
                        detail);
}

Sentences idle_rules(const Plan *plan) {
    const Policy *policy = &plan->policy;
    Arena *scratch = scratch_arena();
    bool *matched = NEW_ARRAY(scratch, bool, policy->rules.count);
    Effect *effects = NEW_ARRAY(scratch, Effect, policy->rules.count);
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        const Rule *rule = is_scaling(planned) ? NULL : rule_for(policy, planned, matched);
        if (!rule || rule->is_literal)
            continue;
        Effect *effect = &effects[rule - policy->rules.items];
        effect->decides = true;
        effect->has_floats |= node_precision(planned->node) != DTYPE_UNKNOWN;
        if (stuck_slot(planned, rule) ||
            (rule->precision == CLASS_DENY && computes_in_half_already(planned)))
            effect->first = effect->unmoved++ ? effect->first : planned;
    }
    Sentences sentences = {0};
    for (size_t i = 0; i < policy->rules.count; i++)
        if (effects[i].first || (effects[i].decides && !effects[i].has_floats))
            PUSH(plan->arena, sentences, why_idle(plan, &policy->rules.items[i], &effects[i]));
    arena_free(scratch);
    return sentences;
}

static void ask_for_half(Plan *plan, SlotKind kind, const char *pattern) {
    const Graph *graph = plan->model->graph;
    bool is_input = kind == SLOT_INPUT, matched = false;
    size_t count = is_input ? graph->inputs.count : graph->results->input_count;
    Nearest nearest = {pattern};
    for (size_t i = 0; i < count; i++) {
        const Value *value = is_input ? graph->inputs.items[i].value : graph->outputs[i].value;
        Slot *slot = is_input ? plan->definitions[value->id]
                              : plan_use_slot(plan, &graph->results->inputs[i]);
        if (!slot && value->type.dtype != plan->policy.half)
            continue;
        nearest_offer(&nearest, value->name);
        if (!glob_matches(pattern, value->name))
            continue;
        matched = true;
        if (slot && slot->kind == kind)
            slot_decide(slot, true, CAUSE_ASKED, NULL);
    }
    const char *noun = is_input ? "input" : "output";
    if (!matched && nearest.best)
        fail("--half-%ss %s matches no fp32 %s; did you mean %s?", noun, pattern, noun,
             nearest.best);
    if (!matched)
        fail("--half-%ss %s matches nothing, as the model has no fp32 %s", noun, pattern, noun);
}

static bool wants_half(const Policy *policy, const Slot *slot) {
    for (size_t i = 0; i < policy->kept_in_fp32.count; i++)
        if (same(policy->kept_in_fp32.items[i], slot->name))
            return false;
    return policy->half_interface || (slot->kind == SLOT_OUTPUT && policy->half_results);
}

void choose_interface(Plan *plan) {
    const Policy *policy = &plan->policy;
    for (size_t i = 0; i < policy->half_inputs.count; i++)
        ask_for_half(plan, SLOT_INPUT, policy->half_inputs.items[i]);
    for (size_t i = 0; i < policy->half_outputs.count; i++)
        ask_for_half(plan, SLOT_OUTPUT, policy->half_outputs.items[i]);
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (slot->cause || (slot->kind != SLOT_INPUT && slot->kind != SLOT_OUTPUT))
            continue;
        bool is_half = wants_half(policy, slot);
        slot_decide(slot, is_half, is_half ? CAUSE_ASKED : CAUSE_INTERFACE, NULL);
    }
}
