#include "calibrate/search.h"

#include <math.h>
#include <stdlib.h>

#include "ops/constant.h"

// The shortest sufficient list is found to within this part of its length.
enum { PRECISION = 16 };

typedef VEC(Candidate *) Candidates;

Search *search_new(Arena *arena, const EvalSet *set, const Plan *base) {
    Promotions promotions = plan_promotions(arena, base);
    Search *search = NEW(arena, Search);
    *search = (Search){arena,
                       set,
                       base,
                       NEW_ARRAY(arena, Candidate, promotions.count),
                       promotions.count,
                       .progress = set->options->progress};
    for (size_t i = 0; i < promotions.count; i++)
        search->candidates[i].promotion = promotions.items[i];
    return search;
}

bool candidate_is_promoted(const Candidate *candidate) {
    return candidate->is_taken || (candidate->promotion->is_negligible && candidate[-1].is_taken);
}

void search_apply(const Search *search, Plan *plan) {
    for (size_t i = 0; i < search->count; i++) {
        const Candidate *candidate = &search->candidates[i];
        if (!candidate_is_promoted(candidate))
            continue;
        const char *detail =
            candidate->detail ? arena_format(plan->arena, "%s", candidate->detail) : NULL;
        plan_promote(plan, candidate->promotion, detail);
    }
    plan_settle(plan);
}

StrictModel strict_model_of_plan(Arena *arena, Search *search, const Plan *plan) {
    search->trials++;
    if (search->example) // a step's total is an estimate
        progress_advance(&search->progress, search->progress.done < search->progress.total);
    plan_apply(plan);
    return strict_model_new(arena, plan->model);
}

StrictModel search_model(Arena *arena, Search *search) {
    Plan *plan = plan_copy(arena, search->base);
    search_apply(search, plan);
    return strict_model_of_plan(arena, search, plan);
}

static Score score_of(Search *search, const Example *example, const Plan *plan) {
    StrictModel mixed = strict_model_of_plan(plan->arena, search, plan);
    Score score = example_score(search->set, example, &mixed);
    arena_free(plan->arena);
    return score;
}

static bool is_within_reach(const Candidate *candidate) {
    return !candidate->is_barred || candidate->is_taken || candidate->promotion->is_negligible;
}

Score search_floor(Search *search, const Example *example) {
    bool keeps_half = false, has_open = false;
    for (size_t i = 0; i < search->base->slots.count; i++)
        keeps_half |= slot_is_demanded(search->base->slots.items[i]);
    for (size_t i = 0; i < search->count; i++) {
        keeps_half |= !is_within_reach(&search->candidates[i]);
        has_open |= !search->candidates[i].is_taken;
    }
    if (!keeps_half && has_open) // all in fp32 is the original
        return (Score){0, search->set->tolerances.strictest};
    Plan *plan = plan_copy(scratch_arena(), search->base);
    for (size_t i = 0; i < search->count; i++)
        if (is_within_reach(&search->candidates[i]))
            plan_promote(plan, search->candidates[i].promotion, NULL);
    plan_settle(plan);
    return score_of(search, example, plan);
}

Score search_isolated_score(Search *search, const Example *example, const bool *is_half) {
    Plan *plan = plan_copy(scratch_arena(), search->base);
    plan_isolate(plan, is_half);
    return score_of(search, example, plan);
}

// A trial's time goes with the weights that it packs, the elements that it computes and its nodes.
// Counting those, and not seconds, gives the same result on every machine.
size_t affordable_trials(const Search *search, const Example *example) {
    enum { FEWEST = 24, MOST = 256, ELEMENTS_PER_NODE = 10000 };
    static const double ELEMENTS_TO_SPEND = 6e8;
    const Outcome *run = &example->reference;
    double elements = (double)run->work + ELEMENTS_PER_NODE * ((double)run->nodes_run + 1);
    for (size_t i = 0; i < search->base->slots.count; i++) {
        const Slot *slot = search->base->slots.items[i];
        if (slot->kind == SLOT_WEIGHT)
            elements += (double)value_literal(slot->values.items[0])->count;
    }
    return (size_t)fmin(fmax(ELEMENTS_TO_SPEND / elements, FEWEST), MOST);
}

static bool meets(Search *search, double aim) {
    Plan *plan = plan_copy(scratch_arena(), search->base);
    search_apply(search, plan);
    return score_ratio(score_of(search, search->example, plan)) <= aim;
}

static int by_worth(const void *left, const void *right) {
    const Candidate *a = *(Candidate *const *)left, *b = *(Candidate *const *)right;
    double a_worth = a->share / a->promotion->cost, b_worth = b->share / b->promotion->cost;
    if (a_worth != b_worth)
        return a_worth > b_worth ? -1 : 1;
    if (a->promotion->is_weights != b->promotion->is_weights)
        return a->promotion->is_weights ? 1 : -1;
    return a < b ? -1 : 1;
}

// A node's arithmetic comes right before its weights among the candidates.
static Candidate *prerequisite(Candidate *candidate) {
    return candidate->promotion->arithmetic ? candidate - 1 : NULL;
}

// The open candidates, most error per cost first, and each after its prerequisite.
static Candidates rank(Arena *arena, const Search *search) {
    Candidates open = {0}, ranked = {0};
    for (size_t i = 0; i < search->count; i++)
        if (!search->candidates[i].is_final && !search->candidates[i].is_barred)
            PUSH(arena, open, &search->candidates[i]);
    if (open.count)
        qsort((void *)open.items, open.count, sizeof *open.items, by_worth);
    for (size_t i = 0; i < open.count; i++) {
        Candidate *both[] = {prerequisite(open.items[i]), open.items[i]};
        for (size_t j = 0; j < COUNT_OF(both); j++)
            if (both[j] && !both[j]->is_taken) {
                both[j]->is_taken = true;
                PUSH(arena, ranked, both[j]);
            }
    }
    return ranked;
}

static double total_share(Candidates candidates) {
    double total = 0;
    for (size_t i = 0; i < candidates.count; i++)
        total += candidates.items[i]->share;
    return total;
}

// How many the shares say that it takes.
static size_t predicted_length(Candidates ranked, double aim) {
    double left = 0, allowed = aim * aim;
    size_t length = ranked.count;
    while (length > 1 && left + ranked.items[length - 1]->share <= allowed)
        left += ranked.items[--length]->share;
    return length;
}

static void take_first(Candidates ranked, size_t length) {
    for (size_t i = 0; i < ranked.count; i++)
        ranked.items[i]->is_taken = i < length;
}

// A trial may pass without such a one, but only by luck that other data will not have.
static bool misses_alone(const Candidate *candidate, double aim) {
    return candidate->is_share_own && candidate->share > aim * aim;
}

// Gallops from the guess until the answer is bracketed, then bisects. None miss, and all meet.
static size_t shortest_length(Search *search, Candidates ranked, size_t guess, double aim) {
    size_t misses = 0, suffices = ranked.count, step = MAX(guess / (PRECISION / 2), 1);
    for (size_t i = 0; i < ranked.count; i++)
        misses = misses_alone(ranked.items[i], aim) ? i : misses;
    for (; suffices - misses > MAX(suffices / PRECISION, 1); step *= 2) {
        size_t length = guess > misses && guess < suffices ? guess : (misses + suffices) / 2;
        take_first(ranked, length);
        if (meets(search, aim)) {
            suffices = length;
            guess = length - MIN(step, length);
        } else {
            misses = length;
            guess = length + step;
        }
    }
    take_first(ranked, suffices);
    return suffices;
}

static bool is_needed_by_weights(const Search *search, Candidate *candidate) {
    Candidate *next = candidate + 1;
    return next < search->candidates + search->count && next->is_taken &&
           prerequisite(next) == candidate;
}

// Gives back the range if the aim is still met without it.
static void try_demoting(Search *search, Candidate **range, size_t count, double aim) {
    Arena *scratch = scratch_arena();
    Candidates given = {0};
    for (size_t i = count; i-- > 0;)
        if (range[i]->is_taken && !misses_alone(range[i], aim) &&
            !is_needed_by_weights(search, range[i])) {
            range[i]->is_taken = false;
            PUSH(scratch, given, range[i]);
        }
    bool is_spare = given.count == 0 || meets(search, aim);
    for (size_t i = 0; i < given.count; i++)
        given.items[i]->is_taken = !is_spare;
    arena_free(scratch);
}

// Tries ever smaller ranges, the least worthy first, for as long as it can afford.
static void demote(Search *search, Candidates taken, double aim) {
    size_t last_trial = search->trials + affordable_trials(search, search->example) / 3;
    for (size_t width = MAX(taken.count / 4, 1); width > 0 && taken.count > 1; width /= 2)
        for (size_t end = taken.count; end > 0 && search->trials < last_trial;) {
            size_t count = MIN(width, end);
            end -= count;
            try_demoting(search, taken.items + end, count, aim);
        }
}

static void finalize(Search *search, Candidates ranked) {
    double total = total_share(ranked);
    for (size_t i = 0; i < ranked.count; i++) {
        Candidate *candidate = ranked.items[i];
        candidate->is_final = candidate->is_taken;
        if (is_needed_by_weights(search, candidate))
            candidate->detail = "its weights' sake";
        else if (candidate->is_taken && candidate->share > 0)
            candidate->detail = arena_format(search->arena, "about %.2g%% of the error",
                                             fmin(100 * candidate->share / total, 99));
    }
}

void search_promote(Search *search, const Example *example, double aim) {
    search->example = example;
    measure_shares(search, aim);
    search->has_shares = true;
    Arena *scratch = scratch_arena();
    Candidates ranked = rank(scratch, search), taken = ranked;
    progress_begin(&search->progress, "promoting nodes",
                   affordable_trials(search, search->example) / 2);
    taken.count = shortest_length(search, ranked, predicted_length(ranked, aim), aim);
    demote(search, taken, aim);
    finalize(search, ranked);
    arena_free(scratch);
    search->example = NULL;
}

static int64_t count_promoted(const Search *search, bool weights) {
    int64_t count = 0;
    for (size_t i = 0; i < search->count; i++)
        count += candidate_is_promoted(&search->candidates[i]) &&
                 search->candidates[i].promotion->is_weights == weights;
    return count;
}

void put_search(json_t *object, const Search *search, double first_error) {
    put_real(object, "error_before_search", first_error);
    put_integer(object, "promoted_nodes", count_promoted(search, false));
    put_integer(object, "promoted_weights", count_promoted(search, true));
    put_integer(object, "trials", (int64_t)search->trials);
}
