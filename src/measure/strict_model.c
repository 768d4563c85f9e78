#include "measure/strict_model.h"

#include <math.h>

#include "compile/pipeline.h"
#include "ops/evaluate.h"

// Casts and widening multiply a model's nodes by less than this.
enum { MOST_NODES_PER_NODE = 16 };

StrictModel strict_model_new(Arena *arena, const Model *source) {
    PipelineOptions options = {.strict = true, .arithmetic = ARITHMETIC_FP32, .is_watched = true};
    Model *model = pipeline_run(arena, source, options);
    return (StrictModel){source, model, executor_new(arena, model, FOR_MEASURING),
                         graph_outputs_by_name(arena, source->graph)};
}

static Tensor input_for(Arena *arena, const Value *input, const Tensor *given) {
    if (given)
        return tensor_retyped(arena, given, input->type.dtype);
    if (!input->initializer)
        fail("input '%s' is missing", input->name);
    Tensor tensor = tensor_for_literal(input->initializer);
    tensor.data = (void *)literal_elements(arena, input->initializer);
    return tensor;
}

static void watch_in_turn(void *context, const Node *node, const Tensor *tensors) {
    const Watcher *both = context;
    for (int i = 0; i < 2; i++)
        if (both[i].after_node)
            both[i].after_node(both[i].context, node, tensors);
}

Watcher watchers_in_turn(Arena *arena, const Watcher *first, const Watcher *second) {
    Watcher both[] = {first ? *first : (Watcher){0}, second ? *second : (Watcher){0}};
    return (Watcher){watch_in_turn, arena_copy(arena, both, COUNT_OF(both), sizeof *both)};
}

typedef struct {
    Outcome *outcome;
    uint64_t most_nodes;
    const Watcher *watcher;
    RunLimits *limits;
} Counter;

// In elements that take as long to write and to measure.
static uint64_t work_of(const Node *node, const Tensor *tensors) {
    enum { MULTIPLICATIONS_PER_ELEMENT = 256 };
    if (!node_output(node, 0) || op_has(node, OP_VIEW))
        return 0;
    double elements = (double)tensor_count(&tensors[node->outputs[0]->id]), volume = elements;
    bool multiplies = op_class(node) == CLASS_ALLOW && !op_has(node, OP_MOVES);
    for (size_t i = 0; i < 2; i++)
        volume *= multiplies && node_input(node, i)
                      ? (double)tensor_count(&tensors[node_input(node, i)->id])
                      : 0;
    // The sizes of a product's three matrices multiply to the square of its multiplications.
    return (uint64_t)(elements + sqrt(volume) / MULTIPLICATIONS_PER_ELEMENT);
}

static void count_step(void *context) {
    enum { WORK_PER_STEP = 1 << 10 };
    const Counter *counter = context;
    Outcome *outcome = counter->outcome;
    outcome->work += WORK_PER_STEP;
    if (++outcome->nodes_run > counter->most_nodes)
        fail("a loop runs far longer than in the original");
    RunLimits *limits = counter->limits;
    if (limits && (outcome->nodes_run > limits->nodes || outcome->work > limits->work)) {
        limits->is_passed = true;
        fail("a run takes too long");
    }
}

static void count_node(void *context, const Node *node, const Tensor *tensors) {
    const Counter *counter = context;
    counter->outcome->work += work_of(node, tensors);
    count_step(context);
    if (counter->watcher)
        counter->watcher->after_node(counter->watcher->context, node, tensors);
}

static Outcome *outcome_new(Arena *arena, const StrictModel *strict, NamedTensors inputs) {
    const Graph *graph = strict->prepared->graph;
    Outcome *outcome = NEW(arena, Outcome);
    outcome->inputs = NEW_ARRAY(arena, Tensor, graph->inputs.count);
    Map given = tensors_by_name(arena, inputs);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        outcome->inputs[i] = input_for(arena, input, map_get(&given, input->name));
    }
    return outcome;
}

static void run(Arena *arena, const StrictModel *strict, Counter counter) {
    Tensor *outputs = NEW_ARRAY(arena, Tensor, strict->prepared->graph->results->input_count);
    executor_run(strict->executor, heap_new(arena), counter.outcome->inputs, outputs,
                 &(RunOptions){.watcher = &(Watcher){count_node, &counter, count_step}});
    counter.outcome->outputs = outputs;
}

Outcome strict_model_run(Arena *arena, const StrictModel *strict, NamedTensors inputs,
                         const Watcher *watcher) {
    Outcome *outcome = outcome_new(arena, strict, inputs);
    run(arena, strict, (Counter){outcome, UINT64_MAX, watcher, strict->limits});
    return *outcome;
}

static void run_under_trap(Arena *arena, const StrictModel *strict, const Counter *counter) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status != STATUS_INVALID)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        counter->outcome->failure = arena_format(arena, "%s", trap.failure.message);
        return;
    }
    run(arena, strict, *counter);
    trap_disarm(&trap);
}

Outcome strict_model_try(Arena *arena, const StrictModel *strict, NamedTensors inputs,
                         const Watcher *watcher, const Outcome *reference) {
    uint64_t nodes = reference->nodes_run + strict->prepared->node_count;
    Counter counter = {outcome_new(arena, strict, inputs), MOST_NODES_PER_NODE * nodes, watcher};
    run_under_trap(arena, strict, &counter);
    return *counter.outcome;
}
