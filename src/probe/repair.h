// Bringing a conversion within the tolerance on made-up samples, as far as that is cheap.
#pragma once

#include "calibrate/search.h"

// What became of one sample.
typedef struct {
    Trial trial; // under the latest promotions; without its outputs
    Score floor; // its noise floor; zero until that is needed
    bool is_done;
} Finding;

typedef struct {
    Search *search;
    Finding *findings; // by sample
    double first_error;
} Repair;

// The plan is constrained, and stays so. search_apply() settles it.
Repair repair(Arena *arena, const Plan *plan, const EvalSet *set);

// Whether the original itself is too unstable on the sample for an error to prove anything.
bool is_chaotic(const Finding *finding);
// Whether the sample's error says something about the conversion.
bool is_evidence(const Finding *finding);

// ---- In warnings.c

// Adds an entry to the list for each thing that went wrong and still does.
void put_warnings(json_t *warnings, const Repair *repair, const Accuracy *accuracy);
