#include "runtime/kernels.h"

#include <stdio.h>

#include "base/budget.h"
#include "base/lock.h"
#include "base/parallel.h"
#include "ops/evaluate.h"
#include "runtime/program.h"

enum { KERNELS_PER_NODE = 8 };

struct Kernels {
    Backend *backend;
    pthread_mutex_t *lock; // of the backend
    Cache *answers;        // a shelf for each node; an item is null where the backend declined
};

static void run_portable(const Kernel *kernel, const OpCall *call, void *scratch) {
    (void)kernel, (void)scratch;
    call->node->def->run(call);
}

// These calls need no more than their outputs' shapes and addresses.
static void run_trivial(const Kernel *kernel, const OpCall *call, void *scratch) {
    (void)kernel, (void)scratch;
    call_run(call);
}

static const Kernel PORTABLE = {"portable", .run = run_portable};
static const Kernel VIEW = {"view", .run = run_trivial}, EMPTY = {"portable", .run = run_trivial};
static const Kernel UNREAD = {"shape alone", .packed_inputs = ALL_INPUTS, .run = run_portable};

Kernels *kernels_new(Arena *arena, const Model *model) {
    Kernels *kernels = NEW(arena, Kernels);
    kernels->backend = backend_new(arena_new(arena));
    kernels->lock = lock_new(arena);
    // The newer child ends first, so kernels end before their backend.
    kernels->answers = cache_new(arena_new(arena), model->node_count, KERNELS_PER_NODE);
    return kernels;
}

static void make_key(Frame *frame, const OpCall *call) {
    frame->key.count = 0;
    PUSH(frame->arena, frame->key, parallel_threads()); // a kernel is made for so many
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->in[i])
            key_add_shape(frame->arena, &frame->key, call->in[i]);
        if (call->in[i] && input_in(i, call->node->def->shape_inputs))
            key_add_elements(frame->arena, &frame->key, call->in[i]);
    }
}

static CacheEntry *ask_backend(Kernels *kernels, const OpCall *call, const CacheKey *key) {
    Arena *holder = lock_hold(kernels->lock);
    CacheEntry *answer = cache_find(kernels->answers, call->node->id, key); // by another thread
    if (!answer) {
        bool was_exempt = budget_exempt(true);
        Arena *arena = scratch_arena();
        const Kernel *kernel = backend_kernel(kernels->backend, arena, call);
        answer = cache_add(kernels->answers, call->node->id, key, arena, kernel);
        budget_exempt(was_exempt);
    }
    arena_free(holder);
    return answer;
}

Choice choose_kernel(Kernels *kernels, Frame *frame, const OpCall *call, Arena *holder) {
    if (op_has(call->node, OP_VIEW))
        return (Choice){&VIEW};
    if (op_has(call->node, OP_UNREAD))
        return (Choice){&UNREAD};
    if (!call->node->def->shape)
        return (Choice){&PORTABLE};
    if (call_output_count(call) == 0)
        return (Choice){&EMPTY};
    make_key(frame, call);
    CacheEntry *answer = cache_find(kernels->answers, call->node->id, &frame->key);
    if (!answer)
        answer = ask_backend(kernels, call, &frame->key);
    if (!answer->item) {
        entry_release(answer);
        return (Choice){&PORTABLE};
    }
    arena_defer(holder, entry_release, answer);
    return (Choice){answer->item, answer};
}

void choice_hold(Arena *holder, Choice choice) {
    if (choice.answer)
        arena_defer(holder, entry_release, entry_hold(choice.answer));
}

void kernel_load_inputs(const Kernel *kernel, Frame *frame, const OpCall *call) {
    if (kernel == &PORTABLE)
        frame_load_portable(frame, call);
    else if (kernel != &EMPTY)
        frame_load(frame, call, ~kernel->packed_inputs);
}

void kernel_describe(const Kernel *kernel, const OpCall *call, char *name, size_t size) {
    snprintf(name, size, "%s", kernel->name);
    if (kernel != &PORTABLE || op_has(call->node, OP_CONVERTS))
        return;
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i] && dtype_in(call->in[i]->dtype, HALVES) &&
            value_is_constant(node_input(call->node, i)))
            snprintf(name, size, "%s, %s weights", kernel->name, dtype_name(call->in[i]->dtype));
}
