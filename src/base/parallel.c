#include "base/parallel.h"

#include <omp.h>

#include "base/arena.h"

int parallel_threads(void) {
    return omp_get_max_threads();
}

int parallel_threads_available(void) {
    return omp_in_parallel() ? 1 : parallel_threads();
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

static void run_share(Loop *loop, int64_t count, int64_t ranges) {
    int64_t size = count / ranges, longer = count % ranges;
    for (int64_t i = omp_get_thread_num(); i < ranges; i += omp_get_num_threads()) {
        int64_t begin = i * size + MIN(i, longer);
        run_range(loop, begin, begin + size + (i < longer));
    }
}

void parallel_for(int64_t count, int64_t grain, ParallelBody *body, void *context) {
    int64_t ranges = MIN(count / MAX(grain, 1), parallel_threads_available());
    if (ranges < 2) {
        if (count > 0)
            body(context, 0, count);
        return;
    }
    Loop loop = {body, context, trap_innermost(), .failed_at = count};
    // Always the whole team: libgomp stops and restarts threads when a team's size changes.
#pragma omp parallel
    run_share(&loop, count, ranges);
    if (loop.failed_at < count)
        fail_as(loop.failure.status, "%s", loop.failure.message);
}
