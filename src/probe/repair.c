// Made-up inputs are weaker evidence than data. So arithmetic moves to fp32 freely, but weights
// only if few are enough, and nothing moves for a gain that the weights' own rounding would drown.
#include "probe/repair.h"

#include "ops/constant.h"

// Half rounds thousands of times as coarsely as a nudge does, so this part of the tolerance is
// already far out of its reach.
static const double CHAOTIC = 0.25;
// A model that misses by this many times is sensitive, and may be several times more so on real
// inputs. So the search aims low, though not so near the least error that it takes everything.
static const double FAR_MISS = 2.5, LOW_AIM = 0.25, AIM_OVER_LEAST = 1.5;
// Where the tolerance is out of reach, an error up to this many times the least is left as it is.
static const double NEAR_ENOUGH = 2;
// The part of the weights that may stay in fp32, which keeps the file within 1% of its size. A
// small model may keep a small table even so.
static const double SPARE_PART = 8e-3;
enum { SMALL_TABLE = 4096 };

bool is_chaotic(const Finding *finding) {
    return finding->floor.tolerance > 0 && score_ratio(finding->floor) > CHAOTIC;
}

bool is_evidence(const Finding *finding) {
    return !finding->trial.ties.is_lost && (!is_chaotic(finding) || finding->trial.is_non_finite);
}

static void verify(Arena *arena, const Repair *repair) {
    const EvalSet *set = repair->search->set;
    Arena *scratch = scratch_arena();
    Progress progress = set->options->progress;
    progress_begin(&progress, "verifying", set->count);
    StrictModel mixed = search_model(scratch, repair->search);
    for (size_t i = 0; i < set->count; i++) {
        Trial trial = example_try(scratch, set, &set->kept[i], &mixed, NULL);
        trial.differences =
            arena_copy(arena, trial.differences, mixed.source->graph->results->input_count,
                       sizeof(Difference));
        trial.outcome = (Outcome){0};
        repair->findings[i].trial = trial;
        progress_advance(&progress, 1);
    }
    arena_free(scratch);
}

static int64_t spare_elements(const Search *search) {
    int64_t all = 0;
    for (size_t i = 0; i < search->base->slots.count; i++)
        if (search->base->slots.items[i]->stays_half)
            all += value_literal(search->base->slots.items[i]->values.items[0])->count;
    return MAX((int64_t)(SPARE_PART * (double)all), SMALL_TABLE);
}

static int64_t promoted_elements(const Search *search) {
    int64_t elements = 0;
    for (size_t i = 0; i < search->count; i++)
        if (candidate_is_promoted(&search->candidates[i]))
            elements += search->candidates[i].promotion->elements;
    return elements;
}

// Returns whether any are left that are not negligible.
static bool bar_weights_over(const Search *search, int64_t elements) {
    bool has_open = false;
    for (size_t i = 0; i < search->count; i++) {
        Candidate *candidate = &search->candidates[i];
        const Promotion *promotion = candidate->promotion;
        candidate->is_barred = promotion->is_weights && promotion->elements > elements;
        has_open |= promotion->is_weights && !candidate->is_barred && !promotion->is_negligible;
    }
    return has_open;
}

// Takes nothing unless the spare weights are enough.
static bool promote_with_weights(Search *search, const Example *example) {
    int64_t spare = spare_elements(search);
    if (!bar_weights_over(search, spare) || score_ratio(search_floor(search, example)) > USUAL_AIM)
        return false;
    Arena *scratch = scratch_arena();
    Candidate *before = arena_copy(scratch, search->candidates, search->count, sizeof *before);
    search_promote(search, example, USUAL_AIM);
    bool is_cheap = promoted_elements(search) <= spare;
    if (!is_cheap)
        memcpy(search->candidates, before, search->count * sizeof *before);
    arena_free(scratch);
    return is_cheap;
}

typedef struct {
    double aim;
    double out_of_reach; // the most that a sample was left with, which no other need better; or 0
} Goal;

// Returns whether it promoted anything.
static bool work_on(Search *search, const Example *example, Score score, Goal *goal) {
    bar_weights_over(search, 0);
    double least = score_ratio(search_floor(search, example));
    if (least > USUAL_AIM && goal->out_of_reach == 0 && promote_with_weights(search, example))
        return true;
    bar_weights_over(search, 0);
    if (least > 1)
        goal->out_of_reach = fmax(goal->out_of_reach, NEAR_ENOUGH * least);
    double aim = fmin(fmax(goal->aim, AIM_OVER_LEAST * least), fmax(least, USUAL_AIM));
    aim = fmax(aim, goal->out_of_reach);
    if (score_ratio(score) <= aim)
        return false;
    search_promote(search, example, aim);
    return true;
}

// The worst that has not been worked on, if it is over what is allowed; else the number of samples.
static size_t next_sample(const Repair *repair, double allowed) {
    size_t count = repair->search->set->count, worst = count;
    for (size_t i = 0; i < count; i++) {
        const Finding *finding = &repair->findings[i];
        if (!finding->is_done && is_evidence(finding) &&
            score_ratio(finding->trial.score) > allowed) {
            worst = i;
            allowed = score_ratio(finding->trial.score);
        }
    }
    return worst;
}

// Whether the outputs get no more error from this arithmetic than its own rounding.
static bool is_unamplified(Search *search, const Example *example, const Promotion *promotion) {
    enum { ROUNDINGS = 2 }; // of its operands and of its result
    Arena *scratch = scratch_arena();
    bool *is_half = NEW_ARRAY(scratch, bool, search->base->slots.count);
    for (size_t i = 0; i < promotion->slots.count; i++)
        is_half[promotion->slots.items[i]] = true;
    double error = search_isolated_score(search, example, is_half).error;
    arena_free(scratch);
    return error <= ROUNDINGS * half_limits(search->base->policy.half).rounding_error;
}

// A local fault is gone from every sample once it is repaired on one. Returns a sample that is
// still well over the least error that it could have; null if there is none.
static const Example *sample_with_spread_error(const Repair *repair) {
    const EvalSet *set = repair->search->set;
    for (size_t i = 0; i < set->count; i++) {
        double ratio = score_ratio(repair->findings[i].trial.score);
        if (is_evidence(&repair->findings[i]) && ratio > LOW_AIM &&
            ratio > AIM_OVER_LEAST * score_ratio(search_floor(repair->search, &set->kept[i])))
            return &set->kept[i];
    }
    return NULL;
}

// Where the error is spread over the model, which nodes pass in half on a made-up sample is luck.
// So only those stay that are seen to be harmless alone, if there are few enough to try each.
static void promote_all(Search *search, const Example *example) {
    bool tries_each = search->count <= affordable_trials(search, example);
    for (size_t i = 0; i < search->count; i++) {
        Candidate *candidate = &search->candidates[i];
        if (candidate->is_taken || candidate->promotion->is_weights ||
            (tries_each && is_unamplified(search, example, candidate->promotion)))
            continue;
        candidate->is_taken = true;
        candidate->detail = "an error that is spread over the model";
    }
}

Repair repair(Arena *arena, const Plan *plan, const EvalSet *set) {
    Repair repair = {search_new(arena, set, plan), NEW_ARRAY(arena, Finding, set->count)};
    verify(arena, &repair);
    Score first = repair.findings[0].trial.score;
    for (size_t i = 0; i < set->count; i++)
        first = worse_score(first, repair.findings[i].trial.score);
    repair.first_error = first.error;
    Goal goal = {USUAL_AIM};
    for (size_t i; (i = next_sample(&repair, fmax(goal.out_of_reach, 1))) < set->count;) {
        Finding *finding = &repair.findings[i];
        finding->is_done = true;
        finding->floor = noise_floor(set, i);
        if (!is_evidence(finding))
            continue;
        goal.aim = score_ratio(finding->trial.score) > FAR_MISS ? LOW_AIM : goal.aim;
        if (work_on(repair.search, &set->kept[i], finding->trial.score, &goal))
            verify(arena, &repair);
    }
    bar_weights_over(repair.search, 0);
    bool is_sensitive = goal.aim == LOW_AIM && goal.out_of_reach == 0;
    const Example *spread = is_sensitive ? sample_with_spread_error(&repair) : NULL;
    if (spread) {
        promote_all(repair.search, spread);
        verify(arena, &repair);
    }
    return repair;
}
