// Lends each run a lane. There are as many lanes as there have been runs at once.
#include "runtime/executor.h"

#include "base/budget.h"
#include "base/lock.h"
#include "runtime/lane.h"
#include "runtime/support.h"

enum { PLANS_PER_GRAPH = 16 };

struct Executor {
    Shared shared;
    atomic_uint_fast64_t runs;
    pthread_mutex_t *lock; // of the idle lanes
    Lane *idle;            // the latest used first, whose memory is warm
};

typedef struct {
    Executor *executor;
    Lane *lane;
    bool has_succeeded;
} Loan;

static Lane *add_lane(const Executor *executor) {
    bool was_exempt = budget_exempt(true);
    Arena *arena = scratch_arena();
    Lane *lane = lane_new(arena, &executor->shared);
    arena_move(arena, NULL);
    budget_exempt(was_exempt);
    return lane;
}

static void free_lanes(void *resource) {
    const Executor *executor = resource;
    for (Lane *lane = executor->idle, *next; lane; lane = next) {
        next = lane->next_idle;
        arena_free(lane->arena);
    }
}

Executor *executor_new(Arena *arena, const Model *model) {
    require_support(model);
    Executor *executor = NEW(arena, Executor);
    Shared *shared = &executor->shared;
    shared->program = program_new(arena, model);
    shared->constants = constants_new(arena, model);
    shared->kernels = kernels_new(arena, model);
    shared->buffers = recycler_new(arena);
    executor->lock = lock_new(arena);
    // The newest child ends first, so all that holds a kernel ends before the backend.
    Arena *holders = arena_new(arena);
    shared->plans = cache_new(holders, model->graph_count, PLANS_PER_GRAPH);
    arena_defer(holders, free_lanes, executor);
    executor->idle = add_lane(executor);
    return executor;
}

static void end_loan(void *resource) {
    const Loan *loan = resource;
    Executor *executor = loan->executor;
    if (!loan->has_succeeded)
        lane_recover(loan->lane);
    pthread_mutex_lock(executor->lock);
    loan->lane->next_idle = executor->idle;
    executor->idle = loan->lane;
    pthread_mutex_unlock(executor->lock);
}

// The loan ends with the arena.
static Loan *borrow_lane(Executor *executor, Arena *arena) {
    Loan *loan = NEW(arena, Loan);
    pthread_mutex_lock(executor->lock);
    Lane *idle = executor->idle;
    if (idle)
        executor->idle = idle->next_idle;
    pthread_mutex_unlock(executor->lock);
    *loan = (Loan){executor, idle ? idle : add_lane(executor)};
    arena_defer(arena, end_loan, loan);
    return loan;
}

void executor_run(Executor *executor, Heap *heap, const Tensor *inputs, Tensor *outputs,
                  const RunOptions *options) {
    heap_use_recycler(heap, executor->shared.buffers);
    Arena *scratch = scratch_arena();
    Loan *loan = borrow_lane(executor, scratch);
    Lane *lane = loan->lane;
    lane->options = options ? *options : (RunOptions){0};
    if (!lane->options.seed)
        lane->options.seed = atomic_fetch_add(&executor->runs, 1) << 32;
    lane_run(lane, heap, executor->shared.program.model->graph, inputs, outputs);
    loan->has_succeeded = true;
    arena_free(scratch);
    recycler_age(executor->shared.buffers);
}
