#include "ops/evaluate.h"

#include "ops/view.h"

static const Value *port_value(const Node *node, size_t port) {
    return port < node->input_count ? node_input(node, port)
                                    : node_output(node, port - node->input_count);
}

static const char *missing_type(Arena *arena, const Node *node, const Value *value) {
    Type type = value->type;
    if (type.container >= CONTAINER_OTHER || type.dtype == DTYPE_UNKNOWN)
        return arena_format(arena, "%s on values of unknown type", node->op_type);
    bool is_widened =
        dtype_in(type.dtype, HALVES) && (!op_takes_half(node) || op_has(node, OP_ANY_FLOATS));
    if (dtype_in(is_widened ? DTYPE_F32 : type.dtype, op_types(node->def)))
        return NULL;
    return arena_format(arena, "%s on %s", node->op_type, dtype_name(type.dtype));
}

const char *op_missing(Arena *arena, const Node *node) {
    bool runs = node->def && (node->def->run || node->def->expand || op_has(node, OP_VIEW));
    if (*node->domain && !runs)
        return arena_format(arena, "operator %s of domain '%s'", node->op_type, node->domain);
    if (!runs)
        return arena_format(arena, "operator %s", node->op_type);
    for (size_t port = 0; port < node->input_count + node->output_count; port++) {
        const Value *value = port_value(node, port);
        const char *missing = value ? missing_type(arena, node, value) : NULL;
        if (missing)
            return missing;
    }
    Subject subject;
    subject_open_node(&subject, node);
    const char *lack = node->def->lacks ? node->def->lacks(node) : NULL;
    subject_close(&subject);
    return lack ? arena_format(arena, "%s with %s", node->op_type, lack) : NULL;
}

bool op_can_run_early(const Node *node) {
    if (op_has(node, OP_RANDOM | OP_STRIDES) || node_subgraph_after(node, NULL))
        return false;
    for (size_t port = 0; port < node->input_count + node->output_count; port++) {
        const Value *value = port_value(node, port);
        if (value && (value->type.container != CONTAINER_TENSOR ||
                      (dtype_in(value->type.dtype, HALVES) && !op_takes_half(node))))
            return false;
    }
    return true;
}

Tensor tensor_for_literal(const Literal *literal) {
    return (Tensor){.dtype = literal->dtype, .shape = shape_from(literal->dims, literal->rank)};
}

OpCall call_new(Arena *scratch, Heap *heap, const Node *node, Tensor *tensors) {
    const Tensor **in = NEW_ARRAY(scratch, const Tensor *, MAX(node->input_count, OP_PORTS));
    Tensor **out = NEW_ARRAY(scratch, Tensor *, MAX(node->output_count, OP_PORTS));
    OpCall call = {node, in, out, node->input_count, node->output_count, scratch, heap};
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            out[i] = &tensors[node->outputs[i]->id];
    call.strided = op_has(node, OP_STRIDES) ? NEW(scratch, View) : NULL;
    call_reset(&call, tensors);
    return call;
}

void call_reset(const OpCall *call, const Tensor *tensors) {
    const Node *node = call->node;
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i))
            call_set_input(call, i, &tensors[node_input(node, i)->id]);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            *call->out[i] = (Tensor){.dtype = node->outputs[i]->type.dtype};
}

void call_set_input(const OpCall *call, size_t i, const Tensor *tensor) {
    ((const Tensor **)call->in)[i] = tensor;
}

void call_shape(const OpCall *call) {
    if (!call->node->def->shape)
        return;
    call->node->def->shape(call);
    for (size_t i = 0; i < call->output_count; i++)
        if (call->out[i])
            dims_count(call->out[i]->shape.dims, (size_t)call->out[i]->shape.rank);
}

int64_t call_output_count(const OpCall *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->output_count; i++)
        if (call->out[i] && __builtin_add_overflow(count, tensor_count(call->out[i]), &count))
            return INT64_MAX;
    return count;
}

void call_allocate(const OpCall *call) {
    for (size_t i = 0; i < call->output_count; i++)
        if (call->out[i] && !call->out[i]->data && !call->out[i]->strided)
            tensor_allocate(call->heap, call->out[i]);
}

void call_run(const OpCall *call) {
    const OpDef *def = call->node->def;
    if ((def->traits & (OP_VIEW | OP_STRIDES)) == OP_VIEW) {
        call->out[0]->kind = call->in[0]->kind;
        call->out[0]->data = call->in[0]->data;
        call->out[0]->buffer = call->in[0]->buffer;
        call->out[0]->strided = call->in[0]->strided;
        return;
    }
    if (def->shape && !(def->traits & OP_VIEW))
        call_allocate(call);
    if (!def->shape || call_output_count(call) > 0)
        def->run(call);
}
