// Lends each run a context. There are as many contexts as there have been runs at once.
#include "runtime/executor.h"

#include "base/budget.h"
#include "base/lock.h"
#include "runtime/context.h"
#include "runtime/support.h"

enum { PLANS_PER_GRAPH = 16 };

struct Executor {
    Shared shared;
    atomic_uint_fast64_t runs;
    pthread_mutex_t *lock; // of the idle contexts
    Context *idle;         // the latest used first, whose memory is warm
};

typedef struct {
    Executor *executor;
    Context *context;
    bool has_succeeded;
} Loan;

static Context *add_context(const Executor *executor) {
    bool was_exempt = budget_exempt(true);
    Arena *arena = scratch_arena();
    Context *context = context_new(arena, &executor->shared);
    arena_move(arena, NULL);
    budget_exempt(was_exempt);
    return context;
}

static void free_contexts(void *resource) {
    const Executor *executor = resource;
    for (Context *context = executor->idle, *next; context; context = next) {
        next = context->next_idle;
        arena_free(context->arena);
    }
}

Executor *executor_new(Arena *arena, const Model *model, Purpose purpose) {
    require_support(model);
    Executor *executor = NEW(arena, Executor);
    Shared *shared = &executor->shared;
    shared->purpose = purpose;
    shared->program = program_new(arena, model);
    shared->constants = constants_new(arena, model);
    shared->kernels = kernels_new(arena, model, purpose);
    shared->buffers = recycler_new(arena);
    executor->lock = lock_new(arena);
    // The newest child ends first, so all that holds a kernel ends before the backends.
    Arena *holders = arena_new(arena);
    shared->plans = cache_new(holders, model->graph_count, PLANS_PER_GRAPH);
    arena_defer(holders, free_contexts, executor);
    executor->idle = add_context(executor);
    return executor;
}

static void end_loan(void *resource) {
    const Loan *loan = resource;
    Executor *executor = loan->executor;
    if (!loan->has_succeeded)
        context_recover(loan->context);
    pthread_mutex_lock(executor->lock);
    loan->context->next_idle = executor->idle;
    executor->idle = loan->context;
    pthread_mutex_unlock(executor->lock);
}

// The loan ends with the arena.
static Loan *borrow_context(Executor *executor, Arena *arena) {
    Loan *loan = NEW(arena, Loan);
    pthread_mutex_lock(executor->lock);
    Context *idle = executor->idle;
    if (idle)
        executor->idle = idle->next_idle;
    pthread_mutex_unlock(executor->lock);
    *loan = (Loan){executor, idle ? idle : add_context(executor)};
    arena_defer(arena, end_loan, loan);
    return loan;
}

void executor_run(Executor *executor, Heap *heap, const Tensor *inputs, Tensor *outputs,
                  const RunOptions *options) {
    heap_use_recycler(heap, executor->shared.buffers);
    Arena *scratch = scratch_arena();
    Loan *loan = borrow_context(executor, scratch);
    Context *context = loan->context;
    context->options = options ? *options : (RunOptions){0};
    if (!context->options.seed)
        context->options.seed = atomic_fetch_add(&executor->runs, 1) << 32;
    context_run(context, heap, executor->shared.program.model->graph, inputs, outputs);
    loan->has_succeeded = true;
    arena_free(scratch);
    recycler_age(executor->shared.buffers);
}

void executor_trim(Executor *executor) {
    pthread_mutex_lock(executor->lock);
    for (Context *context = executor->idle; context; context = context->next_idle)
        context_trim(context);
    pthread_mutex_unlock(executor->lock);
    recycler_empty(executor->shared.buffers);
}
