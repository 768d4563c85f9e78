#include "runtime/plan.h"

#include "base/budget.h"
#include "ops/evaluate.h"

// Results up to this many elements are computed while planning, if their inputs are known.
enum { LARGEST_KNOWN = 1024 };

typedef struct {
    Arena *arena;
    Heap *heap;
    const Program *program;
    Frame *frame;
    Kernels *kernels;
    unsigned char *knowledge; // by value id: the StepKind that tells what is known of it
    Block *blocks;
    size_t block_count, kernel_scratch;
} Planner;

static StepKind least_known(const Planner *planner, const Node *node, InputSet inputs) {
    StepKind least = STEP_KNOWN;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *value = node_input(node, i);
        if (value && input_in(i, inputs) && !value_is_constant(value))
            least = MIN(least, (StepKind)planner->knowledge[value->id]);
    }
    return least;
}

static bool has_small_inputs(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i] && tensor_count(call->in[i]) > LARGEST_KNOWN)
            return false;
    return true;
}

// Finds how much of the step can be settled now, and sets the shapes if they can.
static StepKind shape_step(Planner *planner, const OpCall *call) {
    const Node *node = call->node;
    StepKind inputs = least_known(planner, node, ALL_INPUTS);
    if (inputs == STEP_DYNAMIC || least_known(planner, node, node->def->shape_inputs) != STEP_KNOWN)
        return STEP_DYNAMIC;
    bool is_known = (inputs == STEP_KNOWN || op_has(node, OP_SHAPE_ONLY)) && op_can_run_early(node);
    if (!node->def->shape)
        return is_known && has_small_inputs(call) ? STEP_KNOWN : STEP_DYNAMIC;
    frame_load(planner->frame, call, node->def->shape_inputs);
    call_shape(call);
    return is_known && call_output_count(call) <= LARGEST_KNOWN ? STEP_KNOWN : STEP_SHAPED;
}

// What leaves the graph is not put in the workspace, since it would have to be copied out.
static const Block *reserve(Planner *planner, const Value *value, size_t step) {
    const Lifetime *lifetime = &planner->program->lifetimes[value->id];
    if (lifetime->escapes)
        return NULL;
    Block *block = &planner->blocks[planner->block_count++];
    *block = (Block){tensor_size(&planner->frame->tensors[value->id]), step, lifetime->last_step};
    return block;
}

static void record_outputs(Planner *planner, const OpCall *call, PlannedStep *step,
                           size_t position) {
    step->outputs = NEW_ARRAY(planner->arena, PlannedOutput, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) {
        const Value *value = call->node->outputs[i];
        if (!value)
            continue;
        planner->knowledge[value->id] = (unsigned char)step->kind;
        call->out[i]->buffer = NULL; // whoever keeps it must make a copy: the plan may end first
        step->outputs[i].tensor = *call->out[i];
        if (step->kind == STEP_SHAPED && !op_has(call->node, OP_VIEW)) {
            step->outputs[i].block = reserve(planner, value, position);
            step->allocates |= !step->outputs[i].block;
        }
    }
}

static PlannedStep plan_step(Planner *planner, const Node *node, size_t position) {
    OpCall *call = frame_call(planner->frame, node);
    call->heap = planner->heap;
    PlannedStep step = {shape_step(planner, call)};
    if (step.kind == STEP_KNOWN) {
        frame_load_portable(planner->frame, call);
        call_run(call);
    } else if (step.kind == STEP_SHAPED) {
        step.kernel = kernel_for(planner->kernels, planner->frame, call, planner->arena);
        planner->kernel_scratch = MAX(planner->kernel_scratch, step.kernel->scratch_size);
    }
    if (step.kind != STEP_DYNAMIC)
        record_outputs(planner, call, &step, position);
    arena_reset(call->scratch);
    return step;
}

const RunPlan *run_plan_new(Arena *arena, const Program *program, const Graph *graph, Frame *frame,
                            Kernels *kernels) {
    const Routine *routine = &program->routines[graph->id];
    Arena *scratch = scratch_arena();
    size_t output_count = 0;
    FOR_NODES(node, graph)
        output_count += node->output_count;
    Planner planner = {arena, heap_new(arena), program, frame, kernels};
    planner.knowledge = NEW_ARRAY(scratch, unsigned char, program->model->value_count);
    planner.blocks = NEW_ARRAY(arena, Block, output_count);
    for (size_t i = 0; i < routine->arguments.count; i++) {
        uint32_t id = routine->arguments.items[i]->id;
        planner.knowledge[id] =
            frame->tensors[id].kind == TENSOR_DENSE ? STEP_SHAPED : STEP_DYNAMIC;
    }

    RunPlan *plan = NEW(arena, RunPlan);
    plan->steps = NEW_ARRAY(arena, PlannedStep, routine->steps.count);
    size_t position = 0;
    FOR_NODES(node, graph) {
        Subject subject;
        subject_open_node(&subject, node);
        budget_check();
        plan->steps[position] = plan_step(&planner, node, position);
        position++;
        subject_close(&subject);
    }
    plan->kernel_scratch_at = memory_plan(planner.blocks, planner.block_count);
    plan->workspace_size = plan->kernel_scratch_at + planner.kernel_scratch;
    arena_free(scratch);
    return plan;
}
