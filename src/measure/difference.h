// How far a result is from its reference.
#pragma once

#include <math.h>

#include "base/json.h"
#include "ir/ir.h"
#include "ops/tensor.h"

// Sums over pairs of elements; zeroed means none. An infinity or a NaN that both have is left out.
typedef struct {
    double error, reference, result; // sums of squares
    double product, largest;
    int64_t count, unequal, non_finite;
    int64_t rows, agreeing_rows; // on where the largest element is
    bool is_exact;               // the elements are not floats, so they must be equal
    bool shapes_differ;
    bool is_slightly_longer; // or shorter: a float tensor whose size differs by under 1%
} Difference;

static inline void difference_add(Difference *sums, double result, double reference) {
    double error = result - reference;
    sums->count++;
    if (!isfinite(error)) {
        sums->non_finite += result != reference && !(isnan(result) && isnan(reference));
        return;
    }
    sums->error += error * error;
    sums->reference += reference * reference;
    sums->result += result * result;
    sums->product += result * reference;
    sums->largest = MAX(sums->largest, fabs(error));
    sums->unequal += error != 0;
}

Difference tensor_difference(const Tensor *result, const Tensor *reference);
// The relative L2 error. It is infinite for another shape, other integers, or a new infinity or
// NaN.
double difference_error(const Difference *difference);

const char *error_text(Arena *arena, double error); // "0.012", or "unbounded"

// Whether the output's largest element picks a class, so that top-1 agreement means something.
bool holds_class_scores(const Declaration *output);

// The error of the output that is furthest over its tolerance, or else nearest to it.
typedef struct {
    double error, tolerance;
} Score;

// It passes up to 1.
static inline double score_ratio(Score score) {
    return score.error / score.tolerance;
}

static inline Score worse_score(Score a, Score b) {
    return score_ratio(b) > score_ratio(a) ? b : a;
}

// The worst that one output did over several samples; zeroed means none.
typedef struct {
    double error, largest, cosine;
    int64_t rows, agreeing_rows;
    int64_t samples, non_finite_samples, unequal_samples, reshaped_samples;
} OutputAccuracy;

typedef struct {
    size_t samples;
    Score worst;
    size_t worst_sample;
    // A length that is computed from floats, such as that of speech, tips over at a tie whatever
    // the precision. Such samples cannot be compared, and are set aside while they are few.
    size_t set_aside, last_set_aside;
    OutputAccuracy *outputs;
    const double *tolerances; // by output
} Accuracy;

// Takes in a sample's differences, one for each output.
void accuracy_add(Accuracy *accuracy, const Graph *graph, size_t sample, const Difference *all);

// Counts the samples that were set aside as misses after all, if they are the majority.
void accuracy_conclude(Accuracy *accuracy, const Graph *graph);
// Adds "tolerance", "samples", "set_aside", "error" and "outputs".
void put_accuracy(json_t *object, const Accuracy *accuracy, const Graph *graph);
