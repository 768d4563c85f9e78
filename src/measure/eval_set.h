// The samples on which a model is measured, and what the original makes of each. Memory does not
// grow with their number.
#pragma once

#include "compile/sample_set.h"
#include "measure/difference.h"
#include "measure/ranges.h"
#include "measure/ties.h"
#include "measure/tolerances.h"

typedef struct {
    NamedTensors inputs;
    Outcome reference;
    const Decisions *decisions; // of the reference, which other runs follow at ties; may be null
} Example;

typedef struct {
    Arena *arena;
    const ampc_options *options;
    StrictModel reference;
    Ranges *ranges; // of the reference, over the samples that were loaded with them
    Tolerances tolerances;
    // By output: the least sum of squares that an error is taken relative to. May be null.
    const double *usual_squares;
    SampleSet *samples;
    size_t count;
    bool is_synthetic; // there is no data, so one sample is made up
    NamedTensors synthetic;
    Signature signature;
    Example *kept; // the first few samples, once they have been run and if they are small
    size_t most_kept;
    bool follows_quantizers; // its examples come with their decisions
} EvalSet;

// The samples at the path, which may be null, and then the options' own.
EvalSet *eval_set_new(Arena *arena, StrictModel reference, const char *path, DType half,
                      const ampc_options *options);
// Examples that have been run. They have no names, and their ranges are the caller's to add.
EvalSet *eval_set_of(Arena *arena, StrictModel reference, Example *examples, size_t count,
                     DType half, const ampc_options *options);
const char *eval_set_sample_name(Arena *arena, const EvalSet *set, size_t i);

// Fails, naming the sample, if it does not fit the model or the original gives NaN for it. Its
// inputs last until another sample is loaded.
Example eval_set_load(Arena *arena, const EvalSet *set, size_t i, bool with_ranges);
// Loads every sample with its ranges.
void eval_set_find_ranges(const EvalSet *set);

// A model's run on an example, beside the reference's.
typedef struct {
    Outcome outcome;
    Difference *differences; // by the reference's output
    Score score;
    bool is_non_finite; // some output has a new infinity or NaN
    Ties ties;
} Trial;

// The watcher may be null.
Trial example_try(Arena *arena, const EvalSet *set, const Example *example,
                  const StrictModel *model, const Watcher *watcher);
Score example_score(const EvalSet *set, const Example *example, const StrictModel *mixed);

// How far the original's own outputs move on a sample when its run is nudged (noise.h). No
// conversion can be told to be nearer than that.
Score noise_floor(const EvalSet *set, size_t sample);
// Adds "noise_floor", and "chaotic" for whether that is over the tolerance.
void put_noise_floor(json_t *object, Score floor);

// Runs both models on every sample, and adds to the accuracy that `part` gives for it. It may
// give null, to end there.
typedef Accuracy *AccuracyFor(void *context, size_t sample);
void eval_set_measure(const EvalSet *set, const StrictModel *mixed, bool with_ranges,
                      AccuracyFor *part, void *context);
Accuracy accuracy_new(Arena *arena, const EvalSet *set);
