// What ampc_options holds for training.
#pragma once

#include "api/train/ranks.h"

typedef struct {
    const char *key, *value;
} GivenOption;

typedef struct {
    VEC(GivenOption) given; // in their order; settings.h reads them
    ampc_step_fn *on_step;
    void *step_user;
    Ranks ranks;
} TrainingOptions;

// Checks the value and borrows it. False unless the key is for training alone.
bool training_option_add(ampc_options *options, const char *key, const char *value);
