// Telling the caller how far long work has come.
#pragma once

#include <stdint.h>

#include "base/budget.h"

typedef struct {
    void (*report)(void *user, const char *stage, uint64_t done, uint64_t total); // may be null
    void *user;
    const char *stage;
    uint64_t done, total;
} Progress;

static inline void progress_begin(Progress *progress, const char *stage, uint64_t total) {
    progress->stage = stage;
    progress->done = 0;
    progress->total = total;
}

static inline void progress_tell(Progress *progress, uint64_t amount) {
    progress->done += amount;
    if (progress->report)
        progress->report(progress->user, progress->stage, progress->done, progress->total);
}

// Also fails if the call should stop.
static inline void progress_advance(Progress *progress, uint64_t amount) {
    progress_tell(progress, amount);
    budget_check();
}
