// The operators that run subgraphs.
#include <inttypes.h>

#include "ops/control/channels.h"
#include "ops/control/pieces.h"
#include "ops/movement/arguments.h"

// Hands a held tensor over as output `i`.
static void give_output(const OpCall *call, size_t i, Tensor tensor) {
    if (call->out[i])
        *call->out[i] = tensor;
    else
        tensor_release(&tensor);
}

static int64_t only_element(const Tensor *tensor, const char *name) {
    if (tensor->kind != TENSOR_DENSE)
        fail("%s is not a tensor", name);
    require_count(tensor, name, 1);
    return tensor_int(tensor, 0);
}

static void if_run(const OpCall *call) {
    const char *branch = only_element(call->in[0], "the condition") ? "then_branch" : "else_branch";
    Tensor *results = NEW_ARRAY(call->scratch, Tensor, call->output_count);
    call->run_graph(call, attr_graph(call->node, branch), NULL, results);
    for (size_t i = 0; i < call->output_count; i++)
        give_output(call, i, results[i]);
}

const OpDef op_If = {"If",
                     .traits = OP_TAKES_HALF,
                     .precision = CLASS_FOLLOW,
                     .channels = if_channels,
                     .types = HOLDABLE,
                     .run = if_run};

typedef VEC(Tensor) Tensors;

// What Loop and Scan share. A body's results are the carried values and then the collected ones,
// in the order of the node's outputs. Loop has some arguments and results of its own before those.
typedef struct {
    const OpCall *call;
    const Graph *body;
    size_t own_arguments, own_results, carried_count;
    Tensor *arguments, *results;
    Tensors *collected; // by output
} Iteration;

static Iteration iteration_new(const OpCall *call, size_t own_arguments, size_t own_results,
                               size_t carried_count) {
    Iteration iteration = {
        call,
        attr_graph(call->node, "body"),
        own_arguments,
        own_results,
        carried_count,
        .arguments = NEW_ARRAY(call->scratch, Tensor, own_arguments + call->input_count),
        .results = NEW_ARRAY(call->scratch, Tensor, own_results + call->output_count),
        .collected = NEW_ARRAY(call->scratch, Tensors, call->output_count),
    };
    for (size_t i = own_arguments; i < own_arguments + carried_count; i++) {
        if (!call->in[i])
            fail("input %zu is missing", i);
        iteration.arguments[i] = tensor_hold(call->heap, call->in[i]);
    }
    return iteration;
}

static void iterate(Iteration *iteration) {
    const OpCall *call = iteration->call;
    call->run_graph(call, iteration->body, iteration->arguments, iteration->results);
    Tensor *carried = iteration->arguments + iteration->own_arguments;
    const Tensor *results = iteration->results + iteration->own_results;
    for (size_t i = 0; i < iteration->carried_count; i++) {
        tensor_release(&carried[i]);
        carried[i] = results[i];
    }
    for (size_t i = iteration->carried_count; i < call->output_count; i++)
        PUSH(call->scratch, iteration->collected[i], results[i]);
}

// With no iteration, only the body's declaration tells a shape.
static Tensor empty_stack(const Iteration *iteration, size_t output, int64_t axis) {
    const Declaration *declared = &iteration->body->outputs[iteration->own_results + output];
    Shape layer = {0};
    for (int i = 0; i < declared->rank; i++)
        shape_push(&layer, MAX(declared->dims[i].size, 0));
    Tensor empty = {TENSOR_DENSE, declared->value->type.dtype,
                    shape_with_axis(&layer, declared->rank < 0 ? 0 : axis, 0)};
    tensor_allocate(iteration->call->heap, &empty);
    return empty;
}

static void reverse(Tensors *tensors) {
    for (size_t i = 0; i < tensors->count / 2; i++) {
        Tensor *front = &tensors->items[i], *back = &tensors->items[tensors->count - 1 - i];
        Tensor swapped = *front;
        *front = *back;
        *back = swapped;
    }
}

// Entry `i` of one of Scan's lists, which are all zeros when absent.
static int64_t scan_setting(const Node *node, const char *name, size_t i) {
    Ints list = attr_ints(node, name);
    if (list.count > 0 && i >= list.count)
        fail("attribute '%s' has %zu entries, which is too few", name, list.count);
    return list.count > 0 ? list.items[i] : 0;
}

static void finish(Iteration *iteration) {
    const OpCall *call = iteration->call;
    size_t carried = iteration->carried_count;
    for (size_t i = 0; i < carried; i++)
        give_output(call, i, iteration->arguments[iteration->own_arguments + i]);
    for (size_t i = carried; i < call->output_count; i++) {
        Tensors *layers = &iteration->collected[i];
        int64_t axis = scan_setting(call->node, "scan_output_axes", i - carried);
        if (scan_setting(call->node, "scan_output_directions", i - carried))
            reverse(layers);
        give_output(call, i,
                    layers->count
                        ? pieces_stacked(call->heap, layers->items, (int64_t)layers->count, axis)
                        : empty_stack(iteration, i, axis));
        for (size_t j = 0; j < layers->count; j++)
            tensor_release(&layers->items[j]);
    }
}

// Bodies declare their counter and condition as scalars or as vectors of one.
static Tensor loop_argument(const Declaration *declared, DType dtype, void *data) {
    const Value *value = declared->value;
    if (value->uses && value->type.dtype != dtype)
        fail("its body takes '%s' as %s, but it must be %s", value->name,
             dtype_name(value->type.dtype), dtype_name(dtype));
    return (Tensor){TENSOR_DENSE, dtype, declared->rank == 1 ? SHAPE(1) : (Shape){0}, data};
}

static void loop_run(const OpCall *call) {
    int64_t trips = call->in[0] ? only_element(call->in[0], "the trip count") : INT64_MAX, trip = 0;
    bool goes_on = !call->in[1] || only_element(call->in[1], "the condition");
    Iteration iteration = iteration_new(call, 2, 1, MAX(call->input_count, 2) - 2);
    const Declaration *declared = iteration.body->inputs.items;
    iteration.arguments[0] = loop_argument(&declared[0], DTYPE_I64, &trip);
    iteration.arguments[1] = loop_argument(&declared[1], DTYPE_BOOL, &goes_on);
    for (; trip < trips && goes_on; trip++) {
        iterate(&iteration);
        goes_on = only_element(&iteration.results[0], "the body's condition");
        tensor_release(&iteration.results[0]);
    }
    finish(&iteration);
}

const OpDef op_Loop = {"Loop",
                       .traits = OP_TAKES_HALF,
                       .precision = CLASS_FOLLOW,
                       .channels = loop_channels,
                       .types = HOLDABLE,
                       .run = loop_run};

typedef struct {
    const Tensor *tensor;
    int axis;
    bool is_backward;
} Scanned;

static Scanned scanned_input(const OpCall *call, size_t carried, size_t i) {
    const Tensor *tensor = call->in[carried + i];
    if (!tensor)
        fail("input %zu is missing", carried + i);
    int axis = axis_of(scan_setting(call->node, "scan_input_axes", i), tensor->shape.rank);
    return (Scanned){tensor, axis, scan_setting(call->node, "scan_input_directions", i) != 0};
}

static void scan_run(const OpCall *call) {
    size_t count = (size_t)attr_int(call->node, "num_scan_inputs", 1);
    size_t carried = call->input_count - count;
    Scanned *inputs = NEW_ARRAY(call->scratch, Scanned, count);
    int64_t length = 0;
    for (size_t i = 0; i < count; i++) {
        inputs[i] = scanned_input(call, carried, i);
        int64_t own_length = inputs[i].tensor->shape.dims[inputs[i].axis];
        if (i > 0 && own_length != length)
            fail("its scanned inputs have lengths %" PRId64 " and %" PRId64, length, own_length);
        length = own_length;
    }
    Iteration iteration = iteration_new(call, 0, 0, carried);
    Tensor *layers = iteration.arguments + carried;
    for (int64_t step = 0; step < length; step++) {
        for (size_t i = 0; i < count; i++)
            layers[i] = layer_of(call->heap, inputs[i].tensor, inputs[i].axis,
                                 inputs[i].is_backward ? length - 1 - step : step);
        iterate(&iteration);
        for (size_t i = 0; i < count; i++)
            tensor_release(&layers[i]);
    }
    finish(&iteration);
}

const OpDef op_Scan = {"Scan",
                       .traits = OP_TAKES_HALF,
                       .precision = CLASS_FOLLOW,
                       .channels = scan_channels,
                       .types = HOLDABLE,
                       .run = scan_run};

static void sequence_map_run(const OpCall *call) {
    int64_t length = tensor_count(call->in[0]);
    for (size_t i = 0; i < call->input_count; i++) {
        if (!call->in[i])
            fail("input %zu is missing", i);
        if (call->in[i]->kind == TENSOR_SEQUENCE && tensor_count(call->in[i]) != length)
            fail("its sequences have lengths %" PRId64 " and %" PRId64, length,
                 tensor_count(call->in[i]));
    }
    const Graph *body = attr_graph(call->node, "body");
    Tensor *arguments = NEW_ARRAY(call->scratch, Tensor, call->input_count);
    Tensor *results = NEW_ARRAY(call->scratch, Tensor, call->output_count);
    Tensor *sequences = NEW_ARRAY(call->scratch, Tensor, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) {
        sequences[i] = (Tensor){TENSOR_SEQUENCE, body->outputs[i].value->type.dtype, SHAPE(length)};
        tensor_allocate(call->heap, &sequences[i]);
    }
    for (int64_t item = 0; item < length; item++) {
        for (size_t i = 0; i < call->input_count; i++) {
            const Tensor *input = call->in[i];
            arguments[i] = input->kind == TENSOR_SEQUENCE ? ((Tensor *)input->data)[item] : *input;
        }
        call->run_graph(call, body, arguments, results);
        for (size_t i = 0; i < call->output_count; i++) {
            if (results[i].kind != TENSOR_DENSE)
                fail("output %zu of its body is not a tensor", i);
            ((Tensor *)sequences[i].data)[item] = results[i];
        }
    }
    for (size_t i = 0; i < call->output_count; i++)
        give_output(call, i, sequences[i]);
}

const OpDef op_SequenceMap = {"SequenceMap", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                              .channels = sequence_map_channels, .run = sequence_map_run};
