// The log of a training run: a line of JSON for each step.
#pragma once

#include "base/json.h"
#include <ampc/train.h>

typedef struct StepLog StepLog;

// Keeps the lines of the first `steps` steps, and drops whatever an interrupted run wrote after its
// last checkpoint.
StepLog *step_log_open(Arena *arena, const char *path, int64_t steps);
// Both accept a null log.
void step_log_add(StepLog *log, const ampc_step *step);
void step_log_sync(StepLog *log);
