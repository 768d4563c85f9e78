// Chooses what is trained: the parameters, with the user's rules over them.
#include "base/json.h"
#include "ops/constant.h"
#include "passes/autodiff/steps.h"
#include "passes/weights/kinds.h"

enum { BATCH_NORM_MEAN = 3, BATCH_NORM_VARIANCE };

typedef struct {
    const Stored *stored;
    StoredKind kind;
    Match match; // of the rule that decides
    const WeightRule *rule;
    bool is_chosen, is_undecayed;
} Candidate;

typedef struct {
    Arena *arena; // the training's
    const Graph *graph;
    const TrainingRequest *request;
    Training *training;
    const Catalog *catalog;
    Candidate *candidates, *end;
    Candidate **by_value;
    const bool *is_behind_loss;
} Chooser;

static bool is_new(const Chooser *chooser, const Candidate *weight) {
    return weight->stored->value->id >= chooser->training->first_new_value;
}

static bool is_scalar(const Candidate *weight) {
    return weight->stored->literal->rank == 0;
}

// ---- Rules

// A scalar is the 0.5 of some formula, and a buffer part of its module, unless the user points
// right at it. What a run adds to the model is there to be trained.
static Match match_of(const Chooser *chooser, const WeightRule *rule, Pattern *pattern,
                      const Candidate *weight) {
    Match any = pattern_match(pattern, weight->stored);
    Match own = pattern_match_name(pattern, weight->stored);
    bool is_node = is_constant_node(weight->stored);
    if (is_scalar(weight))
        return own >= (is_node ? MATCHES_NAME : MATCHES_GLOB) ? own : NO_MATCH;
    if (rule->trains && weight->kind != KIND_PARAMETER && weight->kind != KIND_RUNNING)
        return own == MATCHES_NAME ? own : NO_MATCH;
    if (any == MATCHES_ALL && !rule->trains && is_new(chooser, weight))
        return NO_MATCH;
    return is_node && !pattern->names_nodes ? own : any;
}

static bool offer(Candidate *weight, const WeightRule *rule, Match match) {
    if (match && match >= weight->match) {
        weight->match = match;
        weight->rule = rule;
    }
    return match;
}

// A pattern that selects no parameter means the buffers that it names.
static bool offer_to_buffers(const Chooser *chooser, const WeightRule *rule, Pattern *pattern) {
    bool has_matched = false;
    for (Candidate *weight = chooser->candidates; weight < chooser->end; weight++) {
        const Stored *stored = weight->stored;
        if (weight->kind == KIND_CODES && pattern_match(pattern, stored))
            fail("--train %s: '%s' is quantised, and cannot be trained; --lora can adapt it",
                 rule->pattern, stored->value->name);
        if (!is_scalar(weight) && weight->kind != KIND_SETTING)
            has_matched |= offer(weight, rule,
                                 pattern->names_nodes ? pattern_match(pattern, stored)
                                                      : pattern_match_name(pattern, stored));
    }
    return has_matched;
}

static void apply_rule(const Chooser *chooser, const WeightRule *rule) {
    Pattern pattern = pattern_new(chooser->catalog->arena, rule->pattern);
    bool has_matched = false;
    for (Candidate *weight = chooser->candidates; weight < chooser->end; weight++)
        has_matched |= offer(weight, rule, match_of(chooser, rule, &pattern, weight));
    if (!has_matched && !(rule->trains && offer_to_buffers(chooser, rule, &pattern)))
        fail_unmatched(rule->trains ? "--train" : "--freeze", &pattern, "weight");
}

static void exempt_from_decay(const Chooser *chooser, const char *text) {
    Pattern pattern = pattern_new(chooser->catalog->arena, text);
    bool has_matched = false;
    for (Candidate *weight = chooser->candidates; weight < chooser->end; weight++)
        if ((weight->kind == KIND_PARAMETER || weight->rule) &&
            pattern_match(&pattern, weight->stored))
            has_matched = weight->is_undecayed = true;
    if (!has_matched)
        fail_unmatched("--no-decay", &pattern, "weight");
}

// ---- Parameters

static Weight weight_of(const Chooser *chooser, const Candidate *candidate) {
    const Stored *stored = candidate->stored;
    const Literal *literal = stored->literal;
    return (Weight){stored->value->name, shape_from(literal->dims, literal->rank), stored->value,
                    candidate->is_undecayed,
                    arena_format(chooser->arena, "%s", stored->paths.items[0])};
}

static bool is_pinned(const Chooser *chooser, const Candidate *weight) {
    return map_get(chooser->request->pinned_weights,
                   utf8_text(chooser->catalog->arena, weight->stored->value->name));
}

// Why the defaults leave it alone; FROZEN_UNLISTED for what no one would take for a weight.
static FrozenFor default_reason(const Chooser *chooser, const Candidate *weight) {
    static const FrozenFor REASONS[] = {
        [KIND_PARAMETER] = NOT_FROZEN,      [KIND_CODES] = FROZEN_QUANTIZED,
        [KIND_SETTING] = FROZEN_UNLISTED,   [KIND_RUNNING] = FROZEN_UNLISTED,
        [KIND_NUMBER] = FROZEN_NUMBER,      [KIND_FILLER] = FROZEN_UNLISTED,
        [KIND_MASK] = FROZEN_MASK,          [KIND_TABLE] = FROZEN_TABLE,
        [KIND_STATISTIC] = FROZEN_STATISTIC};
    const Stored *stored = weight->stored;
    if (is_constant_node(stored))
        return weight->kind == KIND_PARAMETER && literal_looks_learned(stored->literal)
                   ? FROZEN_CONSTANT
                   : FROZEN_UNLISTED;
    if (weight->kind == KIND_NUMBER && !is_path(stored->value->name))
        return FROZEN_UNLISTED;
    if (weight->kind == KIND_PARAMETER && chooser->request->adapters.rank &&
        !is_new(chooser, weight))
        return FROZEN_BASE;
    return REASONS[weight->kind];
}

static FrozenFor reason_for(const Chooser *chooser, const Candidate *weight) {
    FrozenFor reason = default_reason(chooser, weight);
    const Value *value = weight->stored->value;
    if (weight->kind == KIND_RUNNING)
        return reason;
    if (chooser->request->pinned_weights)
        return is_pinned(chooser, weight) ? NOT_FROZEN : reason ? reason : FROZEN_BY_CHECKPOINT;
    if (weight->rule && !weight->rule->trains)
        return reason ? reason : FROZEN_BY_RULE;
    bool is_reached = chooser->is_behind_loss[value->id] && !value->graph->owner;
    if (weight->rule && weight->match == MATCHES_NAME && !is_reached)
        fail("'%s' cannot be trained: %s", value->name,
             weight->kind == KIND_CODES ? "it is quantised, but --lora can adapt it"
                                        : "no gradient of the loss reaches it");
    if (!weight->rule && reason)
        return reason;
    return is_reached ? NOT_FROZEN : reason ? reason : FROZEN_UNREACHED;
}

static void choose_parameter(const Chooser *chooser, Candidate *weight) {
    Training *training = chooser->training;
    FrozenFor reason = reason_for(chooser, weight);
    weight->is_chosen = reason == NOT_FROZEN;
    if (weight->is_chosen)
        PUSH(chooser->arena, training->parameters, weight_of(chooser, weight));
    else if (reason != FROZEN_UNLISTED)
        PUSH(chooser->arena, training->frozen, (FrozenWeight){weight_of(chooser, weight), reason});
}

static _Noreturn void fail_with_nothing(const Chooser *chooser) {
    const Training *training = chooser->training;
    for (size_t i = 0; i < training->frozen.count; i++)
        if (training->frozen.items[i].reason == FROZEN_BY_RULE)
            fail("there is nothing to train: every weight is frozen");
    for (const Candidate *weight = chooser->candidates; weight < chooser->end; weight++) {
        const Value *value = weight->stored->value;
        if (weight->kind == KIND_CODES)
            fail("there is nothing to train: the weights, such as '%s', are quantised, so it takes "
                 "--lora",
                 value->name);
        if (chooser->is_behind_loss[value->id] && !is_scalar(weight) &&
            weight->kind != KIND_RUNNING)
            fail("there is nothing to train: the weights, such as '%s', are %s, which only --train "
                 "selects",
                 value->name,
                 is_constant_node(weight->stored) ? "Constant nodes" : "taken for buffers");
    }
    fail("there is nothing to train: no gradient of '%s' reaches a weight",
         chooser->graph->outputs[training->loss_source].value->name);
}

// ---- Batch normalisation

static Candidate *statistic_at(const Chooser *chooser, const Node *node, size_t input) {
    Candidate *statistic = chooser->by_value[behind_copies(node_input(node, input))->id];
    return statistic && statistic->stored->literal->rank == 1 ? statistic : NULL;
}

// The statistics are frozen by a rule of their own, or else together with the scale and the bias.
static bool is_live(const Chooser *chooser, const Node *norm, Candidate *const *pair) {
    if (chooser->request->pinned_weights)
        return is_pinned(chooser, pair[0]);
    const WeightRule *rule = pair[pair[1]->match > pair[0]->match]->rule;
    for (size_t i = 1; !rule && i < BATCH_NORM_MEAN; i++) {
        const Stored *stored = stored_behind(chooser->catalog, node_input(norm, i));
        if (stored && chooser->by_value[stored->value->id]->is_chosen)
            return true;
    }
    return rule && rule->trains;
}

static void choose_statistics(const Chooser *chooser, const Node *norm) {
    Candidate *pair[] = {statistic_at(chooser, norm, BATCH_NORM_MEAN),
                         statistic_at(chooser, norm, BATCH_NORM_VARIANCE)};
    if (!pair[0] || !pair[1] || pair[0] == pair[1] || !is_live(chooser, norm, pair))
        return;
    for (size_t k = 0; k < COUNT_OF(pair); k++) {
        if (!pair[k]->is_chosen)
            PUSH(chooser->arena, chooser->training->statistics, weight_of(chooser, pair[k]));
        pair[k]->is_chosen = true;
    }
}

// A copy is no longer stored, but the user may know the weight by its name.
static void name_copies(const Catalog *catalog, const Training *training) {
    for (size_t i = 0; i < training->ties.count; i++) {
        const Tie *tie = &training->ties.items[i];
        PUSH(catalog->arena, catalog->by_value[tie->original->id]->paths, tie->copy->name);
    }
}

void choose_weights(Arena *arena, const Model *model, const TrainingRequest *request,
                    Training *training) {
    Arena *scratch = scratch_arena();
    const Graph *graph = model->graph;
    const Catalog *catalog = catalog_new(scratch, model);
    name_copies(catalog, training);
    Candidate *candidates = NEW_ARRAY(scratch, Candidate, catalog->tensors.count);
    Chooser chooser = {arena,
                       graph,
                       request,
                       training,
                       catalog,
                       candidates,
                       candidates + catalog->tensors.count,
                       NEW_ARRAY(scratch, Candidate *, model->value_count),
                       values_behind_loss(scratch, model, training)};
    Layers *layers = find_layers(scratch, model);
    for (Candidate *weight = candidates; weight < chooser.end; weight++) {
        weight->stored = catalog->tensors.items[weight - candidates];
        bool is_added = is_new(&chooser, weight) && !is_scalar(weight);
        weight->kind = is_added ? KIND_PARAMETER : stored_kind(catalog, layers, weight->stored);
        chooser.by_value[weight->stored->value->id] = weight;
    }
    for (size_t i = 0; !request->pinned_weights && i < request->weight_rules.count; i++)
        apply_rule(&chooser, &request->weight_rules.items[i]);
    for (size_t i = 0; i < request->undecayed.count; i++)
        exempt_from_decay(&chooser, request->undecayed.items[i]);
    for (Candidate *weight = candidates; weight < chooser.end; weight++)
        choose_parameter(&chooser, weight);
    if (training->parameters.count == 0)
        fail_with_nothing(&chooser);
    FOR_NODES(node, graph)
        if (node_is(node, "BatchNormalization") && node_output(node, 0) &&
            chooser.is_behind_loss[node->outputs[0]->id])
            choose_statistics(&chooser, node);
    arena_free(scratch);
}
