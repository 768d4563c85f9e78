// The samples on which a model is measured, and what the original makes of each. Memory does not
// grow with their number.
#pragma once

#include "api/measure/difference.h"
#include "api/measure/ranges.h"
#include "api/session.h"

typedef struct {
    NamedTensors inputs;
    Outcome reference;
} Example;

typedef struct {
    Arena *arena;
    const ampc_options *options;
    Specimen reference;
    Ranges *ranges; // of the reference, over the samples that were loaded with them
    Samples files;  // the options' own samples come after these
    size_t count;
    bool is_synthetic; // there is no data, so one sample is made up
    NamedTensors synthetic;
    Inlet inlet;
    Example *kept; // the first few samples, once they have been run and if they are small
} Corpus;

// The source is as for specimen_new(). The path may be null.
Corpus *corpus_new(Arena *arena, const Model *source, const char *path,
                   const ampc_options *options);
const char *corpus_sample_name(Arena *arena, const Corpus *corpus, size_t i);

// Fails, naming the sample, if it does not fit the model or the original gives NaN for it.
Example corpus_load(Arena *arena, const Corpus *corpus, size_t i, bool with_ranges);
// Loads every sample with its ranges.
void corpus_find_ranges(const Corpus *corpus);

// The error of the worst output.
double example_error(const Corpus *corpus, const Example *example, const Specimen *mixed);
// The same of a run that has been made.
double outcome_error(const Corpus *corpus, const Example *example, const Specimen *mixed,
                     const Outcome *outcome);
// Runs both models on every sample, and adds to the accuracy that `part` gives for it. It may
// give null, to end there.
typedef Accuracy *AccuracyFor(void *context, size_t sample);
void corpus_measure(const Corpus *corpus, const Specimen *mixed, bool with_ranges,
                    AccuracyFor *part, void *context);
Accuracy accuracy_new(Arena *arena, const Corpus *corpus);

double tolerance_for(const ampc_options *options, DType half);

static inline bool options_have_data(const ampc_options *options) {
    return options->measure.calibrate || options->measure.samples.count;
}
