#include "base/parallel.h"

#include <omp.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "base/crowding.h"

// A loop of fewer grains is brief: not worth waking a thread on a crowded core.
enum { GRAINS_PER_WAKING = 16 };

static _Thread_local bool is_looping_alone;

int parallel_threads(void) {
    return omp_get_max_threads();
}

int parallel_threads_available(void) {
    return omp_in_parallel() || is_looping_alone ? 1 : parallel_threads();
}

void parallel_set_threads(int threads) {
    if (threads > 0)
        omp_set_num_threads(threads);
}

typedef struct {
    ParallelBody *body;
    void *context;
    const Trap *caller;
    int64_t failed_at; // the earliest failing range reports, as it would on one thread
    Failure failure;
} Loop;

static void run_range(Loop *loop, int64_t begin, int64_t end) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
#pragma omp critical(ampc_loop_failure)
        if (begin < loop->failed_at) {
            loop->failed_at = begin;
            loop->failure = trap.failure;
        }
        return;
    }
    trap.budget = loop->caller->budget;
    trap.is_exempt = loop->caller->is_exempt;
    loop->body(loop->context, begin, end);
    trap_disarm(&trap);
}

// The ranges are fixed beforehand, and are dealt to as many threads as came.
static void run_share(Loop *loop, int64_t count, int64_t ranges) {
    int64_t size = count / ranges, longer = count % ranges;
    for (int64_t i = omp_get_thread_num(); i < ranges; i += omp_get_num_threads()) {
        int64_t begin = i * size + MIN(i, longer);
        run_range(loop, begin, begin + size + (i < longer));
    }
}

static void run_loop(int64_t count, int64_t ranges, bool is_brief, ParallelBody *body,
                     void *context) {
    ranges = MIN(ranges, parallel_threads_available());
    if (ranges < 2) {
        if (count > 0)
            body(context, 0, count);
        return;
    }
    Loop loop = {body, context, trap_innermost(), .failed_at = count};
    if (is_brief && cores_are_crowded()) {
        is_looping_alone = true; // a body sees what it would in a team, so no result changes
        run_share(&loop, count, ranges);
        is_looping_alone = false;
    } else {
        // Always the whole team: libgomp stops and restarts threads when a team's size changes.
#pragma omp parallel
        run_share(&loop, count, ranges);
    }
    if (loop.failed_at < count)
        fail_as(loop.failure.status, "%s", loop.failure.message);
}

// A grain of one item says only that the item is not small.
void parallel_for(int64_t count, int64_t grain, ParallelBody *body, void *context) {
    int64_t grains = count / MAX(grain, 1);
    run_loop(count, grains, grain > 1 && grains < GRAINS_PER_WAKING, body, context);
}

// ---- Tasks

enum { MOST_QUEUES = 64 };

typedef struct {
    _Alignas(BUFFER_ALIGNMENT) atomic_int_fast64_t next; // in a cache line of its own
    int64_t end;
} Queue;

typedef struct {
    TaskBody *body;
    void *context;
    int queue_count;
    Queue queues[MOST_QUEUES];
} Tasks;

// A range of workers is on one thread, so the first does the work of all.
static void drain_queues(void *context, int64_t worker, int64_t end) {
    (void)end;
    Tasks *tasks = context;
    for (int i = 0; i < tasks->queue_count; i++) {
        Queue *queue = &tasks->queues[(worker + i) % tasks->queue_count];
        for (int64_t task; queue->next < queue->end && (task = queue->next++) < queue->end;)
            tasks->body(tasks->context, (int)worker, task);
    }
}

void parallel_tasks(int64_t count, Workers workers, TaskBody *body, void *context) {
    Tasks tasks;
    tasks.body = body;
    tasks.context = context;
    tasks.queue_count = MIN(workers.count, MOST_QUEUES);
    for (int i = 0; i < tasks.queue_count; i++) {
        atomic_init(&tasks.queues[i].next, count * i / tasks.queue_count);
        tasks.queues[i].end = count * (i + 1) / tasks.queue_count;
    }
    run_loop(workers.count, workers.count, workers.is_brief, drain_queues, &tasks);
}

Workers parallel_workers(int64_t count, int64_t work) {
    return (Workers){(int)MAX(MIN(count / grain_for(work), parallel_threads_available()), 1),
                     (double)count * (double)work < (double)(GRAINS_PER_WAKING * grain_for(1))};
}
