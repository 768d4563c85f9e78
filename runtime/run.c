// Running the steps of a graph.
#include "base/budget.h"
#include "ops/evaluate.h"
#include "ops/random/seed.h"
#include "runtime/context.h"

// One pass through a graph.
typedef struct {
    Context *context;
    Heap *heap;
    const Destination *destinations; // null in a subgraph
} Pass;

static void run_subgraph(const OpCall *call, const Graph *graph, const Tensor *inputs,
                         Tensor *outputs) {
    const Watcher *watcher = ((const Context *)call->executor)->options.watcher;
    if (watcher && watcher->before_subgraph)
        watcher->before_subgraph(watcher->context);
    context_run(call->executor, call->heap, graph, inputs, outputs);
}

// Types cannot promise this, since a branch or a loop may yield any kind.
static void check_kinds(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        const Value *value = node_input(call->node, i);
        if (value && !tensor_fits_container(call->in[i], value->type))
            fail("'%s' is %s, against its type", value->name, tensor_kind_name(call->in[i]->kind));
    }
}

// The caller's memory for a value, if the value can be made right there.
static void *destination_of(const Pass *pass, const Value *value, const Tensor *tensor) {
    const Lifetime *lifetime = &pass->context->shared->program.lifetimes[value->id];
    if (!pass->destinations || !lifetime->escapes || tensor->kind != TENSOR_DENSE)
        return NULL;
    const Destination *destination = &pass->destinations[lifetime->output];
    bool fits = tensor_size(tensor) <= destination->size &&
                (uintptr_t)destination->data % dtype_size(tensor->dtype) == 0;
    return fits ? destination->data : NULL;
}

// Finds memory for the outputs that are not in the workspace. `planned` may be null.
static void allocate_outputs(const Pass *pass, const OpCall *call, const PlannedOutput *planned) {
    for (size_t i = 0, written = 0; i < call->output_count; i++) {
        if (!call->out[i] || (planned && planned[written++].block))
            continue;
        Tensor *out = call->out[i];
        int past = op_past_of(call->node->def, i);
        out->strided = past >= 0 && call->in[past] ? call->in[past]->strided : NULL;
        out->data = destination_of(pass, call->node->outputs[i], out);
        if (!out->data && !out->strided)
            tensor_allocate(pass->heap, out);
    }
}

static const Kernel *run_dynamic(const Pass *pass, const OpCall *call) {
    Frame *frame = &pass->context->frame;
    const OpDef *def = call->node->def;
    call_reset(call, frame->tensors);
    check_kinds(call);
    frame_load(frame, call, def->shape_inputs);
    call_shape(call);
    const Kernel *kernel =
        choose_kernel(pass->context->shared->kernels, frame, call, call->scratch).kernel;
    frame_load(frame, call, ~kernel->packed_inputs);
    if (def->shape && !op_has(call->node, OP_VIEW))
        allocate_outputs(pass, call, NULL);
    kernel->run(kernel, call);
    return kernel;
}

// The kernel lasts until the call's scratch is reset.
static const Kernel *run_kernel(const Pass *pass, OpCall *call, const PlannedStep *step) {
    call->heap = pass->heap;
    call->run_graph = run_subgraph;
    call->executor = pass->context;
    call->ignores_threads = pass->context->shared->purpose == FOR_MEASURING;
    if (op_has(call->node, OP_RANDOM) && attr_find(call->node, DRAWS_AS))
        call->seed = pass->context->frame.calls[attr_int(call->node, DRAWS_AS, 0)].seed;
    else if (op_has(call->node, OP_RANDOM)) // so that no other node changes what it draws
        call->seed = pass->context->options.seed +=
            pass->context->options.seed == CONSTANT_SEED ? 0 : 0x9E3779B97F4A7C15u;
    if (step->kind == STEP_DYNAMIC)
        return run_dynamic(pass, call);
    if (step->allocates)
        allocate_outputs(pass, call, step->outputs);
    const Kernel *kernel = step->choice.kernel;
    kernel->run(kernel, call);
    return kernel;
}

static void run_observed(const Pass *pass, OpCall *call, const PlannedStep *step) {
    Context *context = pass->context;
    const RunOptions *options = &context->options;
    double profiled_before = context->profiled_seconds,
           start = options->profile ? clock_seconds() : 0;
    static const Kernel PLANNED = {"planned"};
    const Kernel *kernel = step->kind == STEP_KNOWN ? &PLANNED : run_kernel(pass, call, step);
    if (options->profile) {
        double seconds = clock_seconds() - start;
        NodeProfile *profile = &options->profile[call->node->id];
        profile->calls++;
        profile->seconds += seconds - (context->profiled_seconds - profiled_before);
        kernel_describe(kernel, call, profile->kernel, sizeof profile->kernel);
        context->profiled_seconds = profiled_before + seconds;
    }
    if (options->watcher)
        options->watcher->after_node(options->watcher->context, call->node, context->frame.tensors);
}

// What is in the workspace, or known, stays where it is for the next run.
static void release_dying(Frame *frame, const Step *step) {
    for (size_t i = 0; i < step->dying.count; i++)
        if (frame->tensors[step->dying.items[i]].buffer)
            tensor_release(&frame->tensors[step->dying.items[i]]);
}

static void run_steps(const Pass *pass, const Routine *routine, const RunPlan *plan) {
    Context *context = pass->context;
    bool is_observed = context->options.profile || context->options.watcher;
    for (size_t i = 0; i + 1 < routine->steps.count; i++) {
        frame_fetch_ahead(&context->frame, routine, i);
        if (plan->steps[i].kind == STEP_KNOWN && !is_observed)
            continue;
        const Step *step = &routine->steps.items[i];
        OpCall *call = &context->frame.calls[step->id];
        Subject subject;
        subject_open_node(&subject, step->node);
        budget_check();
        if (is_observed)
            run_observed(pass, call, &plan->steps[i]);
        else
            run_kernel(pass, call, &plan->steps[i]);
        subject_close(&subject);
        arena_reset(call->scratch);
        release_dying(&context->frame, step);
    }
}

static Tensor deliver(const Value *value, const Tensor *result, const Destination *destination) {
    if (result->kind != TENSOR_DENSE)
        fail("output '%s' is %s, which no buffer can hold", value->name,
             tensor_kind_name(result->kind));
    size_t size = tensor_size(result);
    if (size > destination->size)
        fail("output '%s' of shape %s needs %zu bytes, but its buffer has %zu", value->name,
             shape_text(&result->shape).chars, size, destination->size);
    if (size > 0 && result->data != destination->data)
        memcpy(destination->data, result->data, size);
    return (Tensor){TENSOR_DENSE, result->dtype, result->shape, destination->data};
}

static void hand_over(const Pass *pass, const Graph *graph, Tensor *outputs) {
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Value *value = node_input(graph->results, i);
        const Tensor *result = frame_read(&pass->context->frame, value);
        outputs[i] = pass->destinations && pass->destinations[i].data
                         ? deliver(value, result, &pass->destinations[i])
                         : tensor_hold(pass->heap, result);
    }
}

void context_run(Context *context, Heap *heap, const Graph *graph, const Tensor *inputs,
                 Tensor *outputs) {
    budget_check(); // a loop's body may have no step to run
    const Routine *routine = &context->shared->program.routines[graph->id];
    for (size_t i = 0; i < graph->inputs.count; i++)
        context->frame.tensors[graph->inputs.items[i].value->id] = inputs[i];
    size_t charged = 0;
    const RunPlan *plan = context_enter(context, graph, &charged);
    Pass pass = {context, heap, graph->owner ? NULL : context->options.destinations};
    run_steps(&pass, routine, plan);
    hand_over(&pass, graph, outputs);
    release_dying(&context->frame, &routine->steps.items[routine->steps.count - 1]);
    budget_refund(charged);
}
