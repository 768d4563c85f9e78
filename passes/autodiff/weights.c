// Chooses what is trained: the defaults, and the user's rules over them.
#include <math.h>

#include "ops/constant.h"
#include "passes/autodiff/steps.h"

enum { BATCH_NORM_MEAN = 3, BATCH_NORM_VARIANCE };

typedef enum { NO_MATCH, MATCHES_ALL, MATCHES_GLOB, MATCHES_NAME } Strength;

typedef struct {
    Value *value;
    const Literal *literal;
    Strength strength; // of the rule that decides
    const WeightRule *rule;
    bool is_statistic, is_chosen;
} Candidate;

typedef struct {
    Arena *arena;
    const Graph *graph;
    VEC(Candidate *) candidates;
    Candidate **by_value;
} Chooser;

static void add_candidate(Chooser *chooser, Value *value) {
    const Literal *literal = value ? value_literal(value) : NULL;
    if (!literal || !dtype_in(literal->dtype, FLOATS) || literal->sparse_values ||
        literal->count == 0)
        return;
    Candidate *candidate = chooser->by_value[value->id] = NEW(chooser->arena, Candidate);
    *candidate = (Candidate){value, literal};
    PUSH(chooser->arena, chooser->candidates, candidate);
}

// The weight that a node's input is, or is a rearranged copy of.
static Candidate *weight_at(const Chooser *chooser, const Node *node, size_t input) {
    const Value *value = node_input(node, input);
    while (value && value->producer && op_has(value->producer, OP_REARRANGES | OP_CONVERTS))
        value = node_input(value->producer, 0);
    return value ? chooser->by_value[value->id] : NULL;
}

// ---- Rules

static Strength match_name(const char *pattern, const char *name) {
    if (!*name || !glob_matches(pattern, name))
        return NO_MATCH;
    return same(pattern, name) ? MATCHES_NAME : same(pattern, "*") ? MATCHES_ALL : MATCHES_GLOB;
}

// A rule for a function call covers what is inside it.
static Strength match_node(const char *pattern, const Node *node, Nearest *nearest) {
    Strength best = NO_MATCH;
    for (; node; node = node->call) {
        best = MAX(best, match_name(pattern, node->name));
        best = MAX(best, match_name(pattern, node_output_name(node)));
        nearest_offer(nearest, node_label(node));
    }
    return best;
}

static bool offer(Candidate *candidate, const WeightRule *rule, Strength strength) {
    if (strength && strength >= candidate->strength) {
        candidate->strength = strength;
        candidate->rule = rule;
    }
    return strength;
}

static bool apply_to_nodes(const Chooser *chooser, const WeightRule *rule, Nearest *nearest) {
    bool matched = false;
    FOR_NODES(node, chooser->graph)
        for (size_t i = 0; i <= node->input_count; i++) {
            const Value *output = node_output(node, 0); // of a Constant, which is its own weight
            Candidate *weight = i < node->input_count ? weight_at(chooser, node, i)
                                : output              ? chooser->by_value[output->id]
                                                      : NULL;
            if (!weight)
                continue;
            Strength strength = match_node(nearest->wanted, node, nearest);
            // A scalar is the 0.5 of some formula, unless the user points right at it.
            if (weight->literal->rank > 0 || (i == node->input_count && strength == MATCHES_NAME))
                matched |= offer(weight, rule, strength);
        }
    return matched;
}

static bool apply_to_names(const Chooser *chooser, const WeightRule *rule, Nearest *nearest) {
    bool matched = false;
    for (size_t i = 0; i < chooser->candidates.count; i++) {
        Candidate *weight = chooser->candidates.items[i];
        Strength strength = match_name(rule->pattern, weight->value->name);
        nearest_offer(nearest, weight->value->name);
        if (weight->literal->rank > 0 ||
            strength >= (weight->value->producer ? MATCHES_NAME : MATCHES_GLOB))
            matched |= offer(weight, rule, strength);
    }
    return matched;
}

static void apply_rule(const Chooser *chooser, const WeightRule *rule) {
    static const char PREFIX[] = "node:";
    bool names_nodes = strncmp(rule->pattern, PREFIX, strlen(PREFIX)) == 0;
    Nearest nearest = {rule->pattern + (names_nodes ? strlen(PREFIX) : 0)};
    if ((names_nodes ? apply_to_nodes : apply_to_names)(chooser, rule, &nearest))
        return;
    const char *flag = rule->trains ? "--train" : "--freeze";
    if (!nearest.best)
        fail("%s %s matches nothing, as the model has no weights", flag, rule->pattern);
    fail("%s %s matches no %s; did you mean %s%s?", flag, rule->pattern,
         names_nodes ? "node that has weights" : "weight", names_nodes ? PREFIX : "", nearest.best);
}

// ---- Defaults

// Exporters store attention masks as initializers too.
static bool is_mask(const Literal *literal) {
    enum { PIECE = 1 << 16 };
    Arena *scratch = scratch_arena();
    float *values = arena_buffer(scratch, (size_t)MIN(literal->count, PIECE), sizeof *values);
    int outliers = 0;
    for (int64_t first = 0; literal->dtype != DTYPE_F64 && first < literal->count; first += PIECE) {
        int64_t count = MIN(literal->count - first, PIECE);
        literal_read_floats(literal, first, count, values);
        for (int64_t i = 0; i < count; i++)
            outliers |= fabsf(values[i]) >= 1e9F;
    }
    arena_free(scratch);
    return outliers;
}

static Weight weight_of(const Candidate *candidate) {
    const Literal *literal = candidate->literal;
    return (Weight){candidate->value->name, shape_from(literal->dims, literal->rank),
                    candidate->value};
}

static void choose_parameter(Arena *arena, Candidate *weight, Training *training) {
    const char *name = weight->value->name;
    bool is_default = !weight->value->producer && weight->literal->rank > 0;
    weight->is_chosen = weight->rule ? weight->rule->trains : is_default;
    if (weight->is_chosen && weight->strength != MATCHES_NAME && is_mask(weight->literal)) {
        weight->is_chosen = false;
        ADD_NOTE(arena, training, "'%s' is not trained: its huge values are those of a mask", name);
    } else if (weight->is_chosen) {
        PUSH(arena, training->parameters, weight_of(weight));
    } else if (is_default) {
        training->frozen_count++;
        training->frozen_values += weight->literal->count;
    }
}

// ---- Batch normalisation

static Candidate *statistic_at(const Chooser *chooser, const Node *node, size_t input) {
    if (!node_is(node, "BatchNormalization"))
        return NULL;
    Candidate *statistic = chooser->by_value[behind_copies(node_input(node, input))->id];
    return statistic && statistic->literal->rank == 1 ? statistic : NULL;
}

// The statistics are frozen by a rule of their own, or else together with the scale and the bias.
static void choose_statistics(Arena *arena, const Chooser *chooser, const Node *node,
                              Training *training) {
    Candidate *pair[] = {statistic_at(chooser, node, BATCH_NORM_MEAN),
                         statistic_at(chooser, node, BATCH_NORM_VARIANCE)};
    if (!pair[0] || !pair[1] || pair[0] == pair[1])
        return;
    const WeightRule *rule = pair[pair[1]->strength > pair[0]->strength]->rule;
    bool is_live = rule && rule->trains;
    for (size_t i = 1; !rule && i < BATCH_NORM_MEAN; i++)
        is_live |= weight_at(chooser, node, i) && weight_at(chooser, node, i)->is_chosen;
    for (size_t k = 0; is_live && k < COUNT_OF(pair); k++) {
        if (!pair[k]->is_chosen)
            PUSH(arena, training->statistics, weight_of(pair[k]));
        pair[k]->is_chosen = true;
    }
}

static _Noreturn void fail_with_nothing(const Chooser *chooser, const bool *is_behind,
                                        const Training *training) {
    if (training->frozen_count)
        fail("there is nothing to train: every weight is frozen");
    for (size_t i = 0; i < chooser->candidates.count; i++) {
        const Candidate *weight = chooser->candidates.items[i];
        if (is_behind[weight->value->id] && weight->value->producer && weight->literal->rank > 0)
            fail("there is nothing to train: the weights, such as '%s', are Constant nodes, which "
                 "only --train selects",
                 weight->value->name);
    }
    fail("there is nothing to train: no gradient of '%s' reaches a weight",
         chooser->graph->outputs[training->loss_source].value->name);
}

void choose_weights(Arena *arena, const Model *model, const WeightRules *rules,
                    Training *training) {
    Arena *scratch = scratch_arena();
    const Graph *graph = model->graph;
    Chooser chooser = {scratch, graph,
                       .by_value = NEW_ARRAY(scratch, Candidate *, model->value_count)};
    for (size_t i = 0; i < graph->initializers.count; i++)
        add_candidate(&chooser, graph->initializers.items[i]);
    FOR_NODES(node, graph) {
        add_candidate(&chooser, node_output(node, 0));
        for (size_t i = BATCH_NORM_MEAN; i <= BATCH_NORM_VARIANCE; i++)
            if (statistic_at(&chooser, node, i))
                statistic_at(&chooser, node, i)->is_statistic = true;
    }
    for (size_t i = 0; i < rules->count; i++)
        apply_rule(&chooser, &rules->items[i]);

    const bool *is_behind =
        values_behind(scratch, model, graph->outputs[training->loss_source].value);
    for (size_t i = 0; i < chooser.candidates.count; i++) {
        Candidate *weight = chooser.candidates.items[i];
        if (!weight->is_statistic && is_behind[weight->value->id])
            choose_parameter(arena, weight, training);
        else if (!weight->is_statistic && weight->strength == MATCHES_NAME && weight->rule->trains)
            fail("'%s' cannot be trained: no gradient of the loss reaches it", weight->value->name);
    }
    if (training->parameters.count == 0)
        fail_with_nothing(&chooser, is_behind, training);
    FOR_NODES(node, graph)
        if (node_output(node, 0) && is_behind[node->outputs[0]->id])
            choose_statistics(arena, &chooser, node, training);
    arena_free(scratch);
}
