#include "runtime/context.h"

#include "base/budget.h"
#include "base/parallel.h"

static void release_plans(void *resource) {
    const Context *context = resource;
    for (size_t i = 0; i < context->shared->program.model->graph_count; i++)
        entry_release(context->stages[i].plan);
}

Context *context_new(Arena *arena, const Shared *shared) {
    const Model *model = shared->program.model;
    Context *context = NEW(arena, Context);
    *context = (Context){arena, shared, frame_new(arena, model, shared->constants, shared->buffers),
                         NEW_ARRAY(arena, Stage, model->graph_count)};
    arena_defer(arena, release_plans, context);
    return context;
}

static void find_plan(Context *context, Stage *stage, const Routine *routine) {
    const Shared *shared = context->shared;
    CacheKey *key = &context->plan_key;
    key->count = 0;
    PUSH(context->arena, *key, parallel_threads());
    for (size_t i = 0; i < routine->arguments.count; i++)
        key_add_shape(context->arena, key,
                      &context->frame.tensors[routine->arguments.items[i]->id]);
    if (entry_has_key(stage->plan, key))
        return;
    stage->is_laid_out = false;
    CacheEntry *entry = cache_find(shared->plans, routine->graph->id, key);
    if (!entry) {
        Arena *arena = scratch_arena();
        const RunPlan *plan = run_plan_new(arena, &shared->program, routine->graph, &context->frame,
                                           shared->kernels, stage->plan ? stage->plan->item : NULL);
        entry = cache_add(shared->plans, routine->graph->id, key, arena, plan);
    }
    entry_release(stage->plan);
    stage->plan = entry;
}

static void free_workspace(Stage *stage) {
    stage->is_laid_out = false;
    arena_free(stage->workspace.arena);
    stage->workspace = (Workspace){0};
}

// Shrinks it too, so that one huge request does not hold its memory for ever.
static void fit_workspace(Context *context, Stage *stage, size_t size) {
    Workspace *workspace = &stage->workspace;
    workspace->slack_runs = size < workspace->size / 4 ? workspace->slack_runs + 1 : 0;
    if (workspace->data && size <= workspace->size && workspace->slack_runs < IDLE_ROUNDS)
        return;
    free_workspace(stage);
    workspace->arena = arena_new(context->arena);
    workspace->data = arena_buffer(workspace->arena, size_class(size), 1);
    workspace->size = size_class(size);
}

static void lay_out_step(Frame *frame, const Step *step, const PlannedStep *planned,
                         char *workspace) {
    for (size_t i = 0; i < step->writes.count; i++) {
        Tensor *tensor = &frame->tensors[step->writes.items[i]];
        *tensor = planned->outputs[i].tensor;
        if (planned->outputs[i].block)
            tensor->data = workspace + planned->outputs[i].block->offset;
    }
    if (planned->kind == STEP_SHAPED) {
        Subject subject;
        subject_open_node(&subject, step->node);
        frame_load(frame, &frame->calls[step->id], ~planned->choice.kernel->packed_inputs);
        subject_close(&subject);
    }
}

const RunPlan *context_enter(Context *context, const Graph *graph, size_t *charged) {
    const Routine *routine = &context->shared->program.routines[graph->id];
    Stage *stage = &context->stages[graph->id];
    bool was_exempt = budget_exempt(true);
    find_plan(context, stage, routine);
    budget_exempt(was_exempt);
    const RunPlan *plan = stage->plan->item;
    // A call pays for what it needs of the workspace, whatever earlier calls have left.
    if (!budget_charge(plan->workspace_size, charged))
        fail_no_memory();
    budget_exempt(true);
    fit_workspace(context, stage, plan->workspace_size);
    budget_exempt(was_exempt);
    for (size_t i = 0; !stage->is_laid_out && i + 1 < routine->steps.count; i++)
        if (plan->steps[i].kind != STEP_DYNAMIC)
            lay_out_step(&context->frame, &routine->steps.items[i], &plan->steps[i],
                         stage->workspace.data);
    stage->is_laid_out = true;
    return plan;
}

void context_recover(Context *context) {
    FOR_GRAPHS(graph, context->shared->program.model->graph) {
        context->stages[graph->id].is_laid_out = false;
        if (graph->first)
            arena_reset(context->frame.calls[graph->first->id].scratch);
    }
}

void context_trim(Context *context) {
    for (size_t i = 0; i < context->shared->program.model->graph_count; i++)
        free_workspace(&context->stages[i]);
}
