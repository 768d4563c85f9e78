// All that a caller can ask for. src/api/options.c fills it in.
#pragma once

#include <ampc/ampc.h>
#include <stdatomic.h>

#include "base/progress.h"
#include "data/data.h"
#include "ops/arithmetic.h"
#include "passes/precision/policy.h"

// The sizes of a synthetic input, or with rank 1 perhaps the size that a symbol stands for.
typedef struct {
    const char *name;
    Shape shape;
} NamedShape;

typedef struct {
    const char *outputs; // a name or a glob; null for all that no other names
    double value;
} Tolerance;

typedef enum { PROBE_IF_CHEAP, PROBE_ALWAYS, PROBE_NEVER } ProbeMode;

typedef struct {
    const char *calibrate, *input; // paths
    VEC(NamedTensors) samples;
    VEC(Tolerance) tolerances;
    VEC(NamedShape) shapes;
    ProbeMode probe;
    bool is_quick; // a check does not search for a fix
} MeasureOptions;

typedef struct {
    const char *key, *value;
} GivenOption;

typedef struct {
    VEC(GivenOption) given; // in their order; train/settings.h reads them
    ampc_step_fn *on_step;
    void *step_user;
    int rank, other_ranks;
    ampc_reduce_fn *reduce;
    void *reduce_user;
} TrainingOptions;

typedef struct {
    const int64_t *items;
    size_t count;
} Ids;
typedef VEC(int64_t) IdList;

// Either name may have a '*', which stands for the same text in both.
typedef struct {
    const char *input, *output;
} StateRule;

// 0 leaves a setting out.
typedef struct {
    bool has_temperature;
    double temperature, top_p;
    int64_t top_k;
    uint64_t seed;
} Sampling;

typedef struct {
    bool last_position;
    VEC(StateRule) pairs;
    DType cache_type;
    int64_t max_length, max_tokens, prefill_chunk;
    IdList ids, stops;
    Sampling sampling;
    const char *record;
} GenerateOptions;

struct ampc_options {
    Arena *arena;
    Policy policy;
    bool has_policy; // some precision setting was given
    bool has_types;  // "policy" was one of them
    bool has_auto_dtype;
    const char *plan_path, *external_data, *target;
    int64_t opset; // 0 keeps the model's
    int threads;   // 0 keeps OpenMP's
    bool strict;
    Arithmetic arithmetic;
    bool has_arithmetic;
    bool wants_advice;
    bool refuses_half;
    bool keeps_types; // of the outputs, whatever AMPC_POLICY says
    bool guard, has_guard;
    Allowance allowance;
    atomic_bool *is_cancelled; // in the arena, so that a copy sees it; may be null
    Poll poll;
    MeasureOptions measure;
    TrainingOptions training;
    GenerateOptions generate;
    Progress progress;
    ampc_note_fn *note;
    void *note_user;
};

#define DEFAULT_OPTIONS ((ampc_options){.policy = DEFAULT_POLICY})

static inline bool options_have_data(const ampc_options *options) {
    return options->measure.calibrate || options->measure.samples.count;
}

// Each parses a flag's value, and fails with STATUS_USAGE.
int parse_choice(const char *text, const char *const *choices); // which end in null
void options_set_dtype(ampc_options *options, const char *text);
void options_set_arithmetic(ampc_options *options, const char *text);

void send_note(const ampc_options *options, const char *format, ...) PRINTF_LIKE(2, 3);
