#include "runtime/plan.h"

#include "ops/evaluate.h"

// Results up to this many elements are computed while planning, if their inputs are known.
enum { LARGEST_KNOWN = 1024 };

typedef struct {
    Arena *arena;
    Heap *heap;
    const Program *program;
    Frame *frame;
    Backend *backend;
    unsigned char *knowledge; // by value id: the StepKind that tells what is known of it
    Block *blocks;
    size_t block_count;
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

bool backend_may_run(const OpCall *call) {
    return call->node->def->shape && !op_has(call->node, OP_VIEW) && call_output_count(call) > 0;
}

// What leaves the graph is not put in the workspace, since it would have to be copied out.
static const Block *reserve(Planner *planner, const Value *value, size_t step) {
    const Lifetime *lifetime = &planner->program->lifetimes[value->id];
    if (lifetime->owner != value || lifetime->escapes)
        return NULL;
    Block *block = &planner->blocks[planner->block_count++];
    *block = (Block){tensor_size(&planner->frame->tensors[value->id]), step, lifetime->last_step};
    return block;
}

static PlannedStep plan_step(Planner *planner, const Node *node, size_t position) {
    Arena *scratch = scratch_arena();
    OpCall call = call_new(scratch, planner->heap, node, planner->frame->tensors);
    PlannedStep step = {shape_step(planner, &call)};
    if (step.kind == STEP_KNOWN) {
        frame_load_portable(planner->frame, &call);
        call_run(&call);
    } else if (step.kind == STEP_SHAPED && backend_may_run(&call)) {
        step.kernel = backend_kernel(planner->backend, planner->arena, &call);
    }
    step.outputs = NEW_ARRAY(planner->arena, PlannedOutput, node->output_count);
    for (size_t i = 0; i < node->output_count; i++) {
        const Value *value = node->outputs[i];
        if (!value)
            continue;
        planner->knowledge[value->id] = (unsigned char)step.kind;
        call.out[i]->buffer =
            NULL; // so that whoever keeps it makes a copy: the plan may be evicted
        step.outputs[i].tensor = *call.out[i];
        if (step.kind == STEP_SHAPED)
            step.outputs[i].block = reserve(planner, value, position);
    }
    arena_free(scratch);
    return step;
}

const RunPlan *run_plan_new(Arena *arena, const Program *program, const Graph *graph, Frame *frame,
                            Backend *backend) {
    const Routine *routine = &program->routines[graph->id];
    Arena *scratch = scratch_arena();
    size_t output_count = 0;
    FOR_NODES(node, graph)
        output_count += node->output_count;
    Planner planner = {arena, heap_new(arena), program, frame, backend};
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
        plan->steps[position] = plan_step(&planner, node, position);
        position++;
        subject_close(&subject);
    }
    plan->workspace_size = memory_plan(planner.blocks, planner.block_count);
    arena_free(scratch);
    return plan;
}
