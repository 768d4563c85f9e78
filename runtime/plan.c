#include "runtime/plan.h"

#include "base/budget.h"
#include "base/parallel.h"
#include "base/sanitizer.h"
#include "ops/evaluate.h"
#include "runtime/quantized.h"

// Results up to this many elements are computed while planning, if their inputs are known.
enum { LARGEST_KNOWN = 1024 };

typedef struct {
    unsigned char kind; // the StepKind that tells what is known of the value
    bool has_changed;   // since the earlier plan
    Block *block;
} Knowledge;

typedef struct {
    Arena *arena;
    Heap *heap;
    const Program *program;
    Frame *frame;
    Kernels *kernels;
    Knowledge *knowledge; // by value id
    Block *blocks;
    size_t block_count;
} Planner;

// ---- Planning a step anew.

static StepKind least_known(const Planner *planner, const Node *node, InputSet inputs) {
    StepKind least = STEP_KNOWN;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *value = node_input(node, i);
        if (value && input_in(i, inputs) && !value_is_constant(value))
            least = MIN(least, (StepKind)planner->knowledge[value->id].kind);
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
    // The reference kernel would have all of a quantised table as floats, and for good.
    is_known &= op_has(node, OP_SHAPE_ONLY) || !quantized_inputs(node);
    if (!node->def->shape)
        return is_known && has_small_inputs(call) ? STEP_KNOWN : STEP_DYNAMIC;
    frame_load(planner->frame, call, node->def->shape_inputs);
    call_shape(call);
    return is_known && call_output_count(call) <= LARGEST_KNOWN ? STEP_KNOWN : STEP_SHAPED;
}

// Leaves the step's results in the frame.
static PlannedStep settle(Planner *planner, const Node *node) {
    Subject subject;
    subject_open_node(&subject, node);
    budget_check();
    OpCall *call = frame_call(planner->frame, node);
    call->heap = planner->heap;
    PlannedStep planned = {shape_step(planner, call)};
    if (planned.kind == STEP_KNOWN) {
        frame_load(planner->frame, call, ALL_INPUTS);
        call_run(call);
    } else if (planned.kind == STEP_SHAPED) {
        planned.choice = choose_kernel(planner->kernels, planner->frame, call, planner->arena);
    }
    arena_reset(call->scratch);
    subject_close(&subject);
    return planned;
}

// ---- Taking a step from an earlier plan. A decoder meets new shapes at every token, in few steps.

static bool reads_a_change(const Planner *planner, const Step *step) {
    for (size_t i = 0; i < step->reads.count; i++)
        if (planner->knowledge[step->reads.items[i]].has_changed)
            return true;
    return false;
}

static PlannedStep repeat(Planner *planner, const Step *step, const PlannedStep *earlier) {
    for (size_t i = 0; earlier->kind != STEP_DYNAMIC && i < step->writes.count; i++) {
        Tensor *tensor = &planner->frame->tensors[step->writes.items[i]];
        *tensor = earlier->outputs[i].tensor;
        if (earlier->kind == STEP_KNOWN)
            tensor->data = arena_copy(planner->arena, tensor->data, tensor_size(tensor), 1);
    }
    choice_hold(planner->arena, earlier->choice);
    return (PlannedStep){earlier->kind, .choice = earlier->choice};
}

static bool differs(const PlannedStep *planned, const PlannedStep *earlier, size_t output) {
    if (!earlier || earlier->kind != planned->kind)
        return true;
    if (planned->kind == STEP_DYNAMIC)
        return false;
    const Tensor *now = &planned->outputs[output].tensor, *then = &earlier->outputs[output].tensor;
    return !shape_equal(&now->shape, &then->shape) ||
           (planned->kind == STEP_KNOWN && tensor_size(now) > 0 &&
            memcmp(now->data, then->data, tensor_size(now)) != 0);
}

// ---- The plan.

// The place of the node's input, if its result is that input after all.
static Block *viewed_block(const Planner *planner, const Node *node) {
    const Value *input = node_input(node, 0), *owner = NULL;
    if (op_has(node, OP_MAY_VIEW) && input->graph == node->graph && input->producer)
        owner = planner->program->lifetimes[input->id].owner;
    if (!owner)
        return NULL;
    const Tensor *from = &planner->frame->tensors[input->id];
    const Tensor *to = &planner->frame->tensors[node->outputs[0]->id];
    bool is_same = from->dtype == to->dtype && tensor_count(from) == tensor_count(to);
    return is_same ? planner->knowledge[owner->id].block : NULL;
}

// What leaves the graph is not put in the workspace, since it would have to be copied out. Nor is
// anything under AddressSanitizer, which could not tell one tensor there from the next.
static Block *place(Planner *planner, const Node *node, uint32_t id, size_t position) {
    const Lifetime *lifetime = &planner->program->lifetimes[id];
    if (lifetime->escapes || IS_SANITIZED)
        return NULL;
    Block *block = viewed_block(planner, node);
    if (block) {
        block->last = MAX(block->last, lifetime->last_step);
        return block;
    }
    block = &planner->blocks[planner->block_count++];
    *block = (Block){tensor_size(&planner->frame->tensors[id]), position, lifetime->last_step};
    return block;
}

static PlannedStep plan_step(Planner *planner, const Step *step, size_t position,
                             const PlannedStep *earlier) {
    bool is_new = !earlier || reads_a_change(planner, step);
    PlannedStep planned = is_new ? settle(planner, step->node) : repeat(planner, step, earlier);
    planned.outputs = NEW_ARRAY(planner->arena, PlannedOutput, step->writes.count);
    for (size_t i = 0; i < step->writes.count; i++) {
        uint32_t id = step->writes.items[i];
        Tensor *tensor = &planner->frame->tensors[id];
        tensor->buffer = NULL; // whoever keeps it must make a copy: the plan may end first
        planned.outputs[i].tensor = *tensor;
        bool needs_place = planned.kind == STEP_SHAPED && !step->is_view;
        Block *block = needs_place ? place(planner, step->node, id, position) : NULL;
        planned.outputs[i].block = block;
        planned.allocates |= needs_place && !block;
        planner->knowledge[id] = (Knowledge){(unsigned char)planned.kind,
                                             is_new && differs(&planned, earlier, i), block};
    }
    return planned;
}

static void take_arguments(Planner *planner, const Routine *routine, RunPlan *plan,
                           const RunPlan *earlier) {
    plan->arguments = NEW_ARRAY(planner->arena, Tensor, routine->arguments.count);
    for (size_t i = 0; i < routine->arguments.count; i++) {
        uint32_t id = routine->arguments.items[i]->id;
        const Tensor *tensor = &planner->frame->tensors[id];
        plan->arguments[i] = (Tensor){tensor->kind, .shape = tensor->shape};
        planner->knowledge[id] =
            (Knowledge){tensor->kind == TENSOR_DENSE ? STEP_SHAPED : STEP_DYNAMIC,
                        !earlier || earlier->arguments[i].kind != tensor->kind ||
                            !shape_equal(&earlier->arguments[i].shape, &tensor->shape)};
    }
}

const RunPlan *run_plan_new(Arena *arena, const Program *program, const Graph *graph, Frame *frame,
                            Kernels *kernels, const RunPlan *earlier) {
    const Routine *routine = &program->routines[graph->id];
    Arena *scratch = scratch_arena();
    Planner planner = {arena, heap_new(arena), program, frame, kernels};
    planner.knowledge = NEW_ARRAY(scratch, Knowledge, program->model->value_count);
    planner.blocks = NEW_ARRAY(arena, Block, routine->write_count);
    RunPlan *plan = NEW(arena, RunPlan);
    plan->threads = parallel_threads();
    if (earlier && earlier->threads != plan->threads)
        earlier = NULL;
    take_arguments(&planner, routine, plan, earlier);
    plan->steps = NEW_ARRAY(arena, PlannedStep, routine->steps.count);
    for (size_t i = 0; i + 1 < routine->steps.count; i++) {
        frame_fetch_ahead(frame, routine, i);
        plan->steps[i] =
            plan_step(&planner, &routine->steps.items[i], i, earlier ? &earlier->steps[i] : NULL);
    }
    plan->workspace_size = memory_plan(planner.blocks, planner.block_count);
    arena_free(scratch);
    return plan;
}
