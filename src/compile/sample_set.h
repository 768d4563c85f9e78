// A user's data as the samples that a model runs on, for every command that runs one. Arrays that
// are no input are passed over, and stacked samples are divided. One file is in memory at a time.
#pragma once

#include "compile/inputs.h"

typedef struct SampleSet SampleSet;

// The samples at the path, which may be null, and then those of the signature's options. It reads
// their names and shapes, fails if an input is missing or misspelt, and sends the notes. `model` is
// what messages call the model. The set does not borrow the signature, so each reading takes one.
SampleSet *sample_set_open(Arena *arena, const Signature *signature, const char *model,
                           const char *path);

size_t sample_set_count(const SampleSet *set);
// The path of the folder's member that holds the sample; null if there is no folder of samples.
const char *sample_set_member(const SampleSet *set, size_t i);
const char *sample_set_name(Arena *arena, const SampleSet *set, size_t i);

// The sample lasts as long as the arena. Thread-safe.
NamedTensors sample_set_read(Arena *arena, SampleSet *set, const Signature *signature, size_t i);
// The same without a copy, for a single thread. The sample may end when another is read.
NamedTensors sample_set_borrow(Arena *arena, SampleSet *set, const Signature *signature, size_t i);

// Does the work of ampc_samples_run().
NamedTensors sample_set_run(Arena *arena, const SampleSet *set, ampc_session *session, size_t *next,
                            Progress progress);
