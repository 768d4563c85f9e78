#include "runtime/executor.h"

#include <stdio.h>
#include <time.h>

#include "ops/evaluate.h"
#include "runtime/cache.h"
#include "runtime/plan.h"
#include "runtime/support.h"

enum { PLANS_PER_GRAPH = 16, KERNELS_PER_DYNAMIC_STEP = 4 };

// Memory that is reused from run to run, and only grows.
typedef struct {
    Arena *arena;
    char *data;
    size_t size;
} Workspace;

struct Executor {
    Arena *arena;
    Program program;
    Backend *backend;
    Frame frame;
    Cache *plans;          // by graph id, so that a plan in use is never evicted
    Workspace *workspaces; // by graph id
    Cache *kernels;        // by node id, for dynamic steps
    Workspace kernel_scratch;
    CacheKey key; // of the latest look-up
    uint64_t seed;
    const Watcher *watcher; // of the current run
    NodeProfile *profile;
    double profiled_seconds;
};

Executor *executor_new(Arena *arena, const Model *model) {
    require_support(model);
    Executor *executor = NEW(arena, Executor);
    executor->program = program_new(arena, model);
    executor->backend = backend_new(arena);
    // A child, so that kernels end before their backend.
    executor->arena = arena_new(arena);
    executor->frame = frame_new(arena, model);
    executor->plans = NEW_ARRAY(arena, Cache, model->graph_count);
    executor->workspaces = NEW_ARRAY(arena, Workspace, model->graph_count);
    executor->kernels = NEW_ARRAY(arena, Cache, model->node_count);
    return executor;
}

static char *reserve(Executor *executor, Workspace *workspace, size_t size) {
    if (!workspace->data || size > workspace->size) {
        arena_free(workspace->arena);
        *workspace = (Workspace){0};
        workspace->arena = arena_new(executor->arena);
        workspace->data = arena_buffer(workspace->arena, size, 1);
        workspace->size = size;
    }
    return workspace->data;
}

static void keep(Executor *executor, Cache *cache, size_t capacity, Arena *arena,
                 const void *item) {
    cache_add(cache, capacity, &executor->key, arena, item);
    arena_move(arena, executor->arena);
}

static const RunPlan *find_plan(Executor *executor, const Routine *routine) {
    executor->key.count = 0;
    for (size_t i = 0; i < routine->arguments.count; i++)
        key_add_shape(executor->arena, &executor->key,
                      &executor->frame.tensors[routine->arguments.items[i]->id]);
    Cache *cache = &executor->plans[routine->graph->id];
    const CacheEntry *entry = cache_find(cache, &executor->key);
    if (entry)
        return entry->item;
    Arena *arena = scratch_arena();
    const RunPlan *plan = run_plan_new(arena, &executor->program, routine->graph, &executor->frame,
                                       executor->backend);
    keep(executor, cache, PLANS_PER_GRAPH, arena, plan);
    return plan;
}

static const Kernel *find_kernel(Executor *executor, const OpCall *call) {
    executor->key.count = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->in[i])
            key_add_shape(executor->arena, &executor->key, call->in[i]);
        if (call->in[i] && input_in(i, call->node->def->shape_inputs))
            key_add_elements(executor->arena, &executor->key, call->in[i]);
    }
    Cache *cache = &executor->kernels[call->node->id];
    const CacheEntry *entry = cache_find(cache, &executor->key);
    if (entry)
        return entry->item;
    Arena *arena = scratch_arena();
    const Kernel *kernel = backend_kernel(executor->backend, arena, call);
    keep(executor, cache, KERNELS_PER_DYNAMIC_STEP, arena, kernel);
    return kernel;
}

static void place_outputs(Executor *executor, const Node *node, const PlannedStep *step) {
    char *workspace = executor->workspaces[node->graph->id].data;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        Tensor *tensor = &executor->frame.tensors[node->outputs[i]->id];
        *tensor = step->outputs[i].tensor;
        if (step->outputs[i].block)
            tensor->data = workspace + step->outputs[i].block->offset;
    }
}

// Types cannot promise this, since a branch or a loop may yield any kind.
static void check_kinds(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        const Value *value = node_input(call->node, i);
        if (value && !tensor_fits_container(call->in[i], value->type))
            fail("'%s' is %s, against its type", value->name, tensor_kind_name(call->in[i]->kind));
    }
}

static void run_graph(Executor *executor, Heap *heap, const Graph *graph, const Tensor *inputs,
                      Tensor *outputs);

static void run_subgraph(const OpCall *call, const Graph *graph, const Tensor *inputs,
                         Tensor *outputs) {
    run_graph(call->executor, call->heap, graph, inputs, outputs);
}

// Returns the name of the kernel that ran.
static const char *run_step(Executor *executor, Heap *heap, const Node *node,
                            const PlannedStep *step) {
    if (step->kind == STEP_KNOWN) {
        place_outputs(executor, node, step);
        return "planned";
    }
    Arena *scratch = scratch_arena();
    OpCall call = call_new(scratch, heap, node, executor->frame.tensors);
    call.run_graph = run_subgraph;
    call.executor = executor;
    call.seed = executor->seed += 0x9E3779B97F4A7C15u;
    const Kernel *kernel = step->kernel;
    if (step->kind == STEP_SHAPED) {
        place_outputs(executor, node, step);
    } else {
        check_kinds(&call);
        frame_load(&executor->frame, &call, node->def->shape_inputs);
        call_shape(&call);
        kernel = backend_may_run(&call) ? find_kernel(executor, &call) : NULL;
    }
    if (kernel) {
        frame_load(&executor->frame, &call, ~kernel->packed_inputs);
        call_allocate(&call);
        kernel->run(kernel, &call,
                    reserve(executor, &executor->kernel_scratch, kernel->scratch_size));
    } else {
        frame_load_portable(&executor->frame, &call);
        call_run(&call);
    }
    arena_free(scratch);
    return kernel ? kernel->name : op_has(node, OP_VIEW) ? "view" : "portable";
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void profile_step(Executor *executor, Heap *heap, const Node *node,
                         const PlannedStep *step) {
    double profiled_before = executor->profiled_seconds, start = seconds_now();
    const char *kernel = run_step(executor, heap, node, step);
    double seconds = seconds_now() - start;
    NodeProfile *profile = &executor->profile[node->id];
    profile->calls++;
    profile->seconds += seconds - (executor->profiled_seconds - profiled_before);
    snprintf(profile->kernel, sizeof profile->kernel, "%s", kernel);
    executor->profiled_seconds = profiled_before + seconds;
}

static void release_dying(Executor *executor, const Step *step) {
    for (size_t i = 0; i < step->dying.count; i++)
        tensor_release(&executor->frame.tensors[step->dying.items[i]->id]);
}

static void run_graph(Executor *executor, Heap *heap, const Graph *graph, const Tensor *inputs,
                      Tensor *outputs) {
    const Routine *routine = &executor->program.routines[graph->id];
    for (size_t i = 0; i < graph->inputs.count; i++)
        executor->frame.tensors[graph->inputs.items[i].value->id] = inputs[i];
    const RunPlan *plan = find_plan(executor, routine);
    reserve(executor, &executor->workspaces[graph->id], plan->workspace_size);

    size_t last = routine->steps.count - 1;
    for (size_t i = 0; i < last; i++) {
        const Step *step = &routine->steps.items[i];
        Subject subject;
        subject_open_node(&subject, step->node);
        if (executor->profile)
            profile_step(executor, heap, step->node, &plan->steps[i]);
        else
            run_step(executor, heap, step->node, &plan->steps[i]);
        if (executor->watcher)
            executor->watcher->after_node(executor->watcher->context, step->node,
                                          executor->frame.tensors);
        subject_close(&subject);
        release_dying(executor, step);
    }
    for (size_t i = 0; i < graph->results->input_count; i++)
        outputs[i] = tensor_hold(heap, frame_read(&executor->frame, node_input(graph->results, i)));
    release_dying(executor, &routine->steps.items[last]);
}

void executor_run(Executor *executor, Heap *heap, const Tensor *inputs, Tensor *outputs,
                  const RunOptions *options) {
    executor->watcher = options ? options->watcher : NULL;
    executor->profile = options ? options->profile : NULL;
    if (options && options->seed)
        executor->seed = options->seed;
    run_graph(executor, heap, executor->program.model->graph, inputs, outputs);
}
