// Measures each candidate's share of the output error, by running the model with only a group of
// them in half. The group with the largest share is halved until all are small or the trials are
// spent: a lone culprit among n is found in about log n, and a diffuse error is mapped coarsely.
#include <math.h>

#include "calibrate/search.h"

// An error counts up to this many times the aim, so that an infinite one can be ranked.
static const double LARGEST_MISS = 1e3;
// A group is left whole if it has under this part of the squared error that is allowed.
static const double FINEST = 0.25;
// Weights are left alone if together they have under this part of it.
static const double HARMLESS = 0.6;

// Up to this many times the aim, an error is apportioned as that of an earlier sample was.
static const double NEAR_MISS = 1.25;

typedef struct {
    size_t begin, end;
    double share;
} Group;

// Either the weights or the arithmetic.
typedef struct {
    Search *search;
    Arena *arena;
    double aim;
    VEC(Candidate *) members;
    const bool *always_half; // by slot id
    Example baseline;        // with the results of that
} Survey;

static void mark(bool *is_half, const Candidate *candidate) {
    for (size_t i = 0; i < candidate->promotion->slots.count; i++)
        is_half[candidate->promotion->slots.items[i]] = true;
}

static double as_share(const Survey *survey, Score score) {
    return pow(fmin(score_ratio(score), LARGEST_MISS * survey->aim), 2);
}

static double share_of(const Survey *survey, size_t begin, size_t end) {
    Search *search = survey->search;
    Arena *scratch = scratch_arena();
    bool *is_half =
        arena_copy(scratch, survey->always_half, search->base->slots.count, sizeof *is_half);
    for (size_t i = begin; i < end; i++)
        mark(is_half, survey->members.items[i]);
    Score score = search_isolated_score(search, &survey->baseline, is_half);
    arena_free(scratch);
    return as_share(survey, score);
}

// What the first half leaves is the second's, unless that is so little that noise would drown it.
static Group split(const Survey *survey, Group *group) {
    Group second = {(group->begin + group->end) / 2, group->end};
    double first = share_of(survey, group->begin, second.begin);
    second.share = first <= 0.6 * group->share ? group->share - first
                                               : share_of(survey, second.begin, second.end);
    *group = (Group){group->begin, second.begin, first};
    return second;
}

static Group *largest_divisible(Group *groups, size_t count) {
    Group *largest = NULL;
    for (size_t i = 0; i < count; i++)
        if (groups[i].end - groups[i].begin > 1 && (!largest || groups[i].share > largest->share))
            largest = &groups[i];
    return largest;
}

static double undivided_share(const Group *groups, size_t count) {
    double share = 0;
    for (size_t i = 0; i < count; i++)
        share += groups[i].end - groups[i].begin > 1 ? groups[i].share : 0;
    return share;
}

// It also stops once all the groups that are still whole fit in the `spare` squared error.
static void apportion(const Survey *survey, double total, double spare) {
    Search *search = survey->search;
    Group *groups = NEW_ARRAY(survey->arena, Group, survey->members.count + 1);
    size_t count = 0, last_trial = search->trials + affordable_trials(search, search->example);
    groups[count++] = (Group){0, survey->members.count, total};
    while (search->trials < last_trial && undivided_share(groups, count) > spare) {
        Group *largest = largest_divisible(groups, count);
        if (!largest || largest->share < FINEST * survey->aim * survey->aim)
            break;
        groups[count++] = split(survey, largest);
    }
    for (const Group *group = groups; group < groups + count; group++)
        for (size_t i = group->begin; i < group->end; i++) {
            survey->members.items[i]->share = group->share / (double)(group->end - group->begin);
            survey->members.items[i]->is_share_own = group->end - group->begin == 1;
        }
}

// Keeps the proportions that another sample gave. Returns false if it gave none.
static bool reuse_shares(const Survey *survey, double total) {
    double old_total = 0;
    for (size_t i = 0; i < survey->members.count; i++)
        old_total += survey->members.items[i]->share;
    for (size_t i = 0; old_total > 0 && i < survey->members.count; i++) {
        survey->members.items[i]->share *= total / old_total;
        survey->members.items[i]->is_share_own = false;
    }
    return old_total > 0;
}

static void share_out(const Survey *survey, double total, double spare) {
    if (total > NEAR_MISS * NEAR_MISS * survey->aim * survey->aim || !reuse_shares(survey, total))
        apportion(survey, total, spare);
}

static Survey survey_new(Arena *arena, Search *search, double aim, bool of_weights) {
    Survey survey = {search, arena, aim, .baseline = *search->example};
    survey.always_half = NEW_ARRAY(arena, bool, search->base->slots.count);
    for (size_t i = 0; i < search->count; i++) {
        Candidate *candidate = &search->candidates[i];
        if (!candidate_is_promoted(candidate) && candidate->promotion->is_weights == of_weights)
            PUSH(arena, survey.members, candidate);
    }
    return survey;
}

// A half node rounds its weights too. To leave that out of its share, the arithmetic is measured
// against a model whose weights are rounded already. Returns the share of those weights.
static double round_weights(Survey *arithmetic, const Survey *weights) {
    Search *search = arithmetic->search;
    bool *is_half = NEW_ARRAY(arithmetic->arena, bool, search->base->slots.count);
    for (size_t i = 0; i < weights->members.count; i++)
        mark(is_half, weights->members.items[i]);
    Arena *scratch = scratch_arena();
    Plan *plan = plan_copy(scratch, search->base);
    plan_isolate(plan, is_half);
    StrictModel rounded = strict_model_of_plan(scratch, search, plan);
    Trial trial = example_try(scratch, search->set, search->example, &rounded, NULL);
    if (isfinite(trial.score.error)) {
        size_t count = plan->model->graph->results->input_count;
        arithmetic->always_half = is_half;
        arithmetic->baseline.reference.outputs =
            tensors_copy(arithmetic->arena, trial.outcome.outputs, count);
    }
    arena_free(scratch);
    return as_share(weights, trial.score);
}

static bool has_open_member(const Survey *survey) {
    for (size_t i = 0; i < survey->members.count; i++)
        if (!survey->members.items[i]->is_barred)
            return true;
    return false;
}

void measure_shares(Search *search, double aim) {
    Arena *scratch = scratch_arena();
    progress_begin(&search->progress, "ranking nodes",
                   2 * affordable_trials(search, search->example));
    Survey weights = survey_new(scratch, search, aim, true);
    Survey arithmetic = survey_new(scratch, search, aim, false);
    double allowed = aim * aim;
    double of_weights = weights.members.count ? round_weights(&arithmetic, &weights) : 0;
    if (of_weights > HARMLESS * allowed && has_open_member(&weights))
        share_out(&weights, of_weights, HARMLESS * allowed);
    else
        reuse_shares(&weights, 0);
    if (arithmetic.members.count)
        share_out(&arithmetic, share_of(&arithmetic, 0, arithmetic.members.count),
                  allowed - fmin(of_weights, HARMLESS * allowed));
    arena_free(scratch);
}
