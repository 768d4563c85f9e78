#include "runtime/kernels.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/budget.h"
#include "base/lock.h"
#include "base/parallel.h"
#include "ops/evaluate.h"
#include "runtime/isa.h"
#include "runtime/program.h"
#include "runtime/quantized.h"

enum { BACKENDS = 3, KERNELS_PER_NODE = 8 };

struct Kernels {
    const Backend *const *backends; // in the order of asking, up to a null
    void *states[BACKENDS];
    PackedWeights *weights;
    DTypeSet arithmetics; // the half types that nodes ask for and the CPU has kernels for
    bool lengths_vary;
    pthread_mutex_t *lock; // of all above
    bool *is_wanted;       // by node id: some kernel other than the reference may be the answer
    Cache *answers;        // a shelf for each node; an item is null where all backends declined
};

static void run_reference(const Kernel *kernel, const OpCall *call) {
    (void)kernel;
    call->node->def->run(call);
}

// These calls need no more than their outputs' shapes and addresses.
static void run_trivial(const Kernel *kernel, const OpCall *call) {
    (void)kernel;
    call_run(call);
}

static const Kernel REFERENCE = {"portable", 0, run_reference};
static const Kernel VIEW = {"view", 0, run_trivial}, EMPTY = {"portable", ALL_INPUTS, run_trivial};
static const Kernel UNREAD = {"shape alone", ALL_INPUTS, run_reference};

static const Backend *const *choose_backends(Purpose purpose) {
    static const Backend *const USUAL[] = {&CPU_BACKEND_WHERE_FASTER, &ONEDNN_BACKEND, &CPU_BACKEND,
                                           NULL};
    const char *first = purpose == FOR_MEASURING ? "ampc" : getenv("AMPC_BACKEND");
    if (!first || !*first)
        return USUAL;
    if (!same(first, "onednn") && !same(first, "ampc"))
        fail_as(STATUS_USAGE, "AMPC_BACKEND must be onednn or ampc, not '%s'", first);
    return same(first, "onednn") ? USUAL + 1 : USUAL + 2;
}

static KernelRequest request_for(const Kernels *kernels, size_t backend, Arena *arena,
                                 const Node *node) {
    DType arithmetic =
        dtype_in(node->arithmetic, kernels->arithmetics) ? node->arithmetic : DTYPE_F32;
    bool may_pack = kernels->backends[backend]->packs_codes ||
                    !(quantized_inputs(node) & node->def->factor_inputs);
    return (KernelRequest){
        kernels->states[backend], arena, node, arithmetic, may_pack ? kernels->weights : NULL, NULL,
        kernels->lengths_vary};
}

static void prepare_node(const Kernels *kernels, const Node *node, Arena *scratch) {
    Subject subject;
    subject_open_node(&subject, node);
    bool is_taken = false;
    for (size_t i = 0; kernels->backends[i] && !is_taken; i++) {
        KernelRequest request = request_for(kernels, i, scratch, node);
        is_taken = kernels->backends[i]->prepare(&request);
    }
    kernels->is_wanted[node->id] = is_taken || quantized_inputs(node);
    subject_close(&subject);
    arena_reset(scratch);
}

// Whether a size other than that of a batch of images may change from run to run. The inputs that
// training adds declare no shape.
static bool lengths_vary(const Model *model) {
    enum { IMAGE_RANK = 4 };
    const Graph *graph = model->graph;
    bool vary = model->graph_count > 1 || (graph->inputs.count && graph->inputs.items->rank < 0);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        for (int64_t axis = input->rank >= IMAGE_RANK; axis < input->rank; axis++)
            vary |= input->dims[axis].size < 0;
    }
    FOR_NODES(node, graph)
        vary |= !node->def->shape;
    return vary;
}

Kernels *kernels_new(Arena *arena, const Model *model, Purpose purpose) {
    Kernels *kernels = NEW(arena, Kernels);
    const Backend *const *backends = kernels->backends = choose_backends(purpose);
    for (size_t i = 0; backends[i]; i++)
        kernels->states[i] = backends[i]->open ? backends[i]->open(arena_new(arena)) : NULL;
    kernels->weights = purpose == FOR_TRAINING ? NULL : packed_weights_new(arena);
    kernels->lengths_vary = lengths_vary(model);
    kernels->lock = lock_new(arena);
    kernels->is_wanted = NEW_ARRAY(arena, bool, model->node_count);
    // The newer child ends first, so kernels end before their backends.
    kernels->answers = cache_new(arena_new(arena), model->node_count, KERNELS_PER_NODE);
    Arena *scratch = scratch_arena();
    DTypeSet asked = ONLY(DTYPE_UNKNOWN);
    FOR_ALL_NODES(node, model->graph) {
        if (!dtype_in(node->arithmetic, asked) && isa_has_kernels_for(node->arithmetic))
            kernels->arithmetics |= ONLY(node->arithmetic);
        asked |= ONLY(node->arithmetic);
        prepare_node(kernels, node, scratch);
    }
    arena_free(scratch);
    weights_fill(kernels->weights);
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

static CacheEntry *ask_backends(Kernels *kernels, const OpCall *call, const CacheKey *key) {
    Arena *holder = lock_hold(kernels->lock);
    CacheEntry *answer = cache_find(kernels->answers, call->node->id, key); // by another thread
    if (!answer) {
        bool was_exempt = budget_exempt(true);
        Arena *arena = scratch_arena();
        const Kernel *kernel = NULL;
        for (size_t i = 0; kernels->backends[i] && !kernel; i++) {
            KernelRequest request = request_for(kernels, i, arena, call->node);
            request.call = call;
            kernel = kernels->backends[i]->kernel(&request);
        }
        if (quantized_inputs(call->node))
            kernel = kernel_reading_codes(arena, call->node, kernel ? kernel : &REFERENCE);
        weights_fill(kernels->weights);
        answer = cache_add(kernels->answers, call->node->id, key, arena, kernel);
        budget_exempt(was_exempt);
    }
    arena_free(holder);
    return answer;
}

static bool has_empty_factor(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++)
        if (input_in(i, call->node->def->factor_inputs) && tensor_count(call->in[i]) == 0)
            return true;
    return false;
}

Choice choose_kernel(Kernels *kernels, Frame *frame, const OpCall *call, Arena *holder) {
    if (op_has(call->node, OP_VIEW))
        return (Choice){&VIEW};
    if (op_has(call->node, OP_UNREAD))
        return (Choice){&UNREAD};
    if (!call->node->def->shape)
        return (Choice){&REFERENCE};
    if (call_output_count(call) == 0)
        return (Choice){&EMPTY};
    if (has_empty_factor(call) || !kernels->is_wanted[call->node->id])
        return (Choice){&REFERENCE};
    make_key(frame, call);
    CacheEntry *answer = cache_find(kernels->answers, call->node->id, &frame->key);
    if (!answer)
        answer = ask_backends(kernels, call, &frame->key);
    if (!answer->item) {
        entry_release(answer);
        return (Choice){&REFERENCE};
    }
    arena_defer(holder, entry_release, answer);
    return (Choice){answer->item, answer};
}

void choice_hold(Arena *holder, Choice choice) {
    if (choice.answer)
        arena_defer(holder, entry_release, entry_hold(choice.answer));
}

void kernel_describe(const Kernel *kernel, const OpCall *call, char *name, size_t size) {
    snprintf(name, size, "%s", kernel->name);
    if (kernel == &VIEW || kernel == &UNREAD || op_has(call->node, OP_CONVERTS))
        return;
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i] && dtype_in(call->in[i]->dtype, HALVES) &&
            value_is_constant(node_input(call->node, i)))
            snprintf(name, size, "%s, %s weights", kernel->name, dtype_name(call->in[i]->dtype));
    for (size_t i = 0; i < call->input_count; i++)
        if (input_in(i, quantized_inputs(call->node) & kernel->packed_inputs))
            snprintf(name, size, "%s, %s weights", kernel->name,
                     dtype_name(node_constant(call->node, i)->held_as));
}
