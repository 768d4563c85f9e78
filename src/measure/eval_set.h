// The samples on which a model is measured, and what the original makes of each. Memory does not
// grow with their number.
#pragma once

#include "compile/sample_set.h"
#include "measure/difference.h"
#include "measure/ranges.h"

typedef struct {
    NamedTensors inputs;
    Outcome reference;
} Example;

typedef struct {
    Arena *arena;
    const ampc_options *options;
    StrictModel reference;
    Ranges *ranges; // of the reference, over the samples that were loaded with them
    SampleSet *samples;
    size_t count;
    bool is_synthetic; // there is no data, so one sample is made up
    NamedTensors synthetic;
    Signature signature;
    Example *kept; // the first few samples, once they have been run and if they are small
} EvalSet;

// The samples at the path, which may be null, and then the options' own.
EvalSet *eval_set_new(Arena *arena, StrictModel reference, const char *path,
                      const ampc_options *options);
const char *eval_set_sample_name(Arena *arena, const EvalSet *set, size_t i);

// Fails, naming the sample, if it does not fit the model or the original gives NaN for it. Its
// inputs last until another sample is loaded.
Example eval_set_load(Arena *arena, const EvalSet *set, size_t i, bool with_ranges);
// Loads every sample with its ranges.
void eval_set_find_ranges(const EvalSet *set);

// The error of the worst output.
double example_error(const EvalSet *set, const Example *example, const StrictModel *mixed);
// The same of a run that has been made.
double outcome_error(const EvalSet *set, const Example *example, const StrictModel *mixed,
                     const Outcome *outcome);
// Runs both models on every sample, and adds to the accuracy that `part` gives for it. It may
// give null, to end there.
typedef Accuracy *AccuracyFor(void *context, size_t sample);
void eval_set_measure(const EvalSet *set, const StrictModel *mixed, bool with_ranges,
                      AccuracyFor *part, void *context);
Accuracy accuracy_new(Arena *arena, const EvalSet *set);

double tolerance_for(const ampc_options *options, DType half);
