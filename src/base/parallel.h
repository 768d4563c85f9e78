// The parallel loop, on OpenMP.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef void ParallelBody(void *context, int64_t begin, int64_t end);

// Splits [0, count) into at most one range per thread, each of at least `grain` items. A body may
// fail(), which fails the caller, and may open a scratch_arena(), which it should free. It must
// not allocate from an arena that other threads use. While the cores are crowded, the caller runs
// all the ranges of a brief loop itself, which is one of a few grains of several items.
void parallel_for(int64_t count, int64_t grain, ParallelBody *body, void *context);

// The grain at which a thread pays off, when one item costs about `work` simple operations.
static inline int64_t grain_for(int64_t work) {
    enum { WORK_PER_THREAD = 16384 };
    return work >= WORK_PER_THREAD ? 1 : WORK_PER_THREAD / (work > 0 ? work : 1);
}

typedef struct {
    int count; // at least 1
    bool is_brief;
} Workers;

// The workers that pay off when one task costs about `work` simple operations.
Workers parallel_workers(int64_t count, int64_t work);

// For tasks that are each worth an atomic operation. A worker starts on a range of its own, as
// above, and then helps the others, so one slow core does not hold up the rest. `worker` is below
// their count, and no two run a task as the same worker at once.
typedef void TaskBody(void *context, int worker, int64_t task);
void parallel_tasks(int64_t count, Workers workers, TaskBody *body, void *context);

int parallel_threads(void);
// Those that a loop would get now: one, inside another loop.
int parallel_threads_available(void);
// Sets the threads for loops that this thread starts, oneDNN's too. 0 changes nothing.
void parallel_set_threads(int threads);
