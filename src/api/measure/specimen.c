#include "api/measure/specimen.h"

#include "ir/clone.h"
#include "ir/schema.h"
#include "ops/evaluate.h"
#include "passes/passes.h"
#include "runtime/backend.h"

// Casts and widening multiply a model's nodes by less than this.
enum { MOST_NODES_PER_NODE = 16 };

// A run's own seed would not do, as casts shift the numbers that each node gets from it.
static void fix_seeds(Model *model) {
    int64_t seed = 0;
    FOR_ALL_NODES(node, model->graph)
        if (op_has(node, OP_RANDOM) && !attr_find(node, "seed"))
            attr_set_int(node, "seed", ++seed);
}

Specimen specimen_new(Arena *arena, const Model *source) {
    Model *model = model_clone(arena, source);
    pass_freeze_defaults(model);
    pass_raise_opset(model, schema_newest_opset(""));
    fix_seeds(model);
    pass_fold_weights(model);
    pass_widen(model, true, backend_half_weights);
    pass_fold_weights(model);
    return (Specimen){source, model, executor_new(arena, model)};
}

Tensor tensor_retyped(Arena *arena, const Tensor *tensor, DType dtype) {
    if (tensor->dtype == dtype)
        return *tensor;
    Tensor result = {tensor->kind, dtype, tensor->shape};
    result.data = arena_buffer(arena, tensor_size(&result), 1);
    if (tensor->kind == TENSOR_DENSE)
        convert_elements(dtype, result.data, tensor->dtype, tensor->data, tensor_count(tensor));
    for (int64_t i = 0; tensor->kind == TENSOR_SEQUENCE && i < tensor_count(tensor); i++)
        ((Tensor *)result.data)[i] = tensor_retyped(arena, (const Tensor *)tensor->data + i, dtype);
    return result;
}

Tensor *tensors_copy(Arena *arena, const Tensor *tensors, size_t count) {
    Tensor *copies = arena_copy(arena, tensors, count, sizeof *tensors);
    for (Tensor *copy = copies; copy < copies + count; copy++) {
        copy->buffer = NULL;
        copy->data = copy->kind == TENSOR_SEQUENCE
                         ? tensors_copy(arena, copy->data, (size_t)tensor_count(copy))
                         : arena_copy(arena, copy->data, tensor_size(copy), 1);
    }
    return copies;
}

static Tensor input_for(Arena *arena, const Value *input, NamedTensors given) {
    for (size_t i = 0; i < given.count; i++)
        if (same(given.items[i].name, input->name))
            return tensor_retyped(arena, &given.items[i].tensor, input->type.dtype);
    if (!input->initializer)
        fail("input '%s' is missing", input->name);
    Tensor tensor = tensor_for_literal(input->initializer);
    tensor.data = (void *)literal_elements(arena, input->initializer);
    return tensor;
}

typedef struct {
    Outcome *outcome;
    uint64_t most_nodes;
    const Watcher *watcher;
} Counter;

static void count_node(void *context, const Node *node, const Tensor *tensors) {
    const Counter *counter = context;
    if (++counter->outcome->nodes_run > counter->most_nodes)
        fail("a loop runs far longer than in the original");
    if (node_output(node, 0) && !op_has(node, OP_VIEW))
        counter->outcome->elements += (uint64_t)tensor_count(&tensors[node->outputs[0]->id]);
    if (counter->watcher)
        counter->watcher->after_node(counter->watcher->context, node, tensors);
}

static Outcome *outcome_new(Arena *arena, const Specimen *specimen, NamedTensors inputs) {
    const Graph *graph = specimen->prepared->graph;
    Outcome *outcome = NEW(arena, Outcome);
    outcome->inputs = NEW_ARRAY(arena, Tensor, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        outcome->inputs[i] = input_for(arena, graph->inputs.items[i].value, inputs);
    return outcome;
}

static void run(Arena *arena, const Specimen *specimen, Counter counter) {
    Tensor *outputs = NEW_ARRAY(arena, Tensor, specimen->prepared->graph->results->input_count);
    executor_run(specimen->executor, heap_new(arena), counter.outcome->inputs, outputs,
                 &(RunOptions){.watcher = &(Watcher){count_node, &counter}});
    counter.outcome->outputs = outputs;
}

Outcome specimen_run(Arena *arena, const Specimen *specimen, NamedTensors inputs,
                     const Watcher *watcher) {
    Outcome *outcome = outcome_new(arena, specimen, inputs);
    run(arena, specimen, (Counter){outcome, UINT64_MAX, watcher});
    return *outcome;
}

static void run_under_trap(Arena *arena, const Specimen *specimen, const Counter *counter) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status != STATUS_INVALID)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        counter->outcome->failure = arena_format(arena, "%s", trap.failure.message);
        return;
    }
    run(arena, specimen, *counter);
    trap_disarm(&trap);
}

Outcome specimen_try(Arena *arena, const Specimen *specimen, NamedTensors inputs,
                     const Watcher *watcher, const Outcome *reference) {
    uint64_t nodes = reference->nodes_run + specimen->prepared->node_count;
    Counter counter = {outcome_new(arena, specimen, inputs), MOST_NODES_PER_NODE * nodes, watcher};
    run_under_trap(arena, specimen, &counter);
    return *counter.outcome;
}
