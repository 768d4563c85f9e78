// The search for the fewest promotions that bring a conversion within a tolerance. Every trial is a
// real conversion, run strictly, so what was verified is what gets written. An aim, and the error
// in a share, are multiples of the tolerance.
#pragma once

#include "measure/eval_set.h"

// A search aims under the tolerance, since other data and other runtimes will differ a little.
static const double USUAL_AIM = 0.8;

typedef struct {
    const Promotion *promotion;
    // Its part of the squared error of the worst output. Roundings are nearly independent, so these
    // add up.
    double share;
    bool is_share_own; // it was measured alone, and is not an even part of a group's
    bool is_taken;
    bool is_final;  // an earlier sample needed it
    bool is_barred; // weights that may not be taken for their own sake
    const char *detail;
} Candidate;

// Whether it is taken, or goes along with the one before it.
bool candidate_is_promoted(const Candidate *candidate);

typedef struct {
    Arena *arena;
    const EvalSet *set;
    const Plan *base; // constrained and not settled
    Candidate *candidates;
    size_t count;
    bool has_shares;
    const Example *example; // that is being worked on
    Progress progress;
    size_t trials;
} Search;

Search *search_new(Arena *arena, const EvalSet *set, const Plan *base);

// Makes the promotions that are taken, in the base or a copy of it, and settles it.
void search_apply(const Search *search, Plan *plan);
// The model that those give.
StrictModel search_model(Arena *arena, Search *search);

// The error on the example if all is promoted that can be.
Score search_floor(Search *search, const Example *example);
// Takes promotions until the error on the example is at most `aim`, which must not be
// under the floor.
void search_promote(Search *search, const Example *example, double aim);
// The error on the example with nothing in half but the marked slots.
Score search_isolated_score(Search *search, const Example *example, const bool *is_half);

// How many trials a step may spend on the example: many for a small model, and few for a large one.
size_t affordable_trials(const Search *search, const Example *example);

// Adds "error_before_search", "promoted_nodes", "promoted_weights" and "trials".
void put_search(json_t *object, const Search *search, double first_error);

// ---- Between search.c and shares.c

// Applies a settled plan.
StrictModel strict_model_of_plan(Arena *arena, Search *search, const Plan *plan);
// Sets the share of each candidate that is not taken.
void measure_shares(Search *search, double aim);
