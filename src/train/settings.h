// The options that concern training. ampc_options keeps them as they were given, and they are read
// together, with their defaults, when a trainer or a scaler is made.
#pragma once

#include "base/json.h"
#include "compile/options.h"
#include "passes/autodiff/training.h"
#include "runtime/optim/optimizer.h"
#include "runtime/optim/scaler.h"

typedef struct {
    int loss; // a LossKind; negative until it is given
    const char *target, *loss_on;
    double label_smoothing;
    WeightRules weight_rules;
    Patterns undecayed;
    int64_t classes; // of a new head
    int pooling;     // a Pooling
    AdapterRequest adapters;
    const char *adapters_path;
    bool keeps_merged, keeps_apart;

    int optimizer, schedule, reduce_dtype; // places in their lists of names
    double rate;
    int64_t warmup;
    UpdateRule update;

    const char *loss_scale; // null for the policy's default
    ScaleRule scale;        // of a dynamic one

    int64_t steps, epochs, batch_size; // 0 where not given
    int64_t accumulate, seed;
    bool in_order, is_ungrouped, profiles, recomputes, keeps_best;

    const char *log, *checkpoint, *resume;
    int64_t checkpoint_every;
    bool asks_half_parameters;
    Map given; // the keys
} Settings;

// Checks the value and borrows it. False unless the key is for training alone.
bool training_option_add(ampc_options *options, const char *key, const char *value);
// Borrows nothing from the options. Fails on settings that contradict each other.
Settings settings_read(Arena *arena, const ampc_options *options);
// Those that decide what training computes, by their keys.
json_t *settings_json(Arena *arena, const Settings *settings);
// Adds the default of each such key that the object lacks.
void settings_add_defaults(Arena *arena, json_t *settings);
const char *weight_rule_text(Arena *arena, const WeightRule *rule); // "--freeze head.*"
// In words, the members in which two objects differ: "lr is 0.1 <here> but 0.2 <there>". Null if
// there are none.
const char *settings_difference(Arena *arena, json_t *ours, const char *here, json_t *theirs,
                                const char *there);

ScaleRule settings_scale_rule(const Settings *settings, const Policy *policy);
Schedule settings_schedule(const Settings *settings);
DType settings_reduce_dtype(const Settings *settings);
