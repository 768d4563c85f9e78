#include "ops/gradient.h"

#include "ir/edit.h"
#include "ops/evaluate.h"

static bool is_float(const Value *value) {
    return value && dtype_in(value->type.dtype, FLOATS);
}

// The type of the elements that an operator moves: that of its first floats, or else of input 0.
static DType moved_type(Value *const *inputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (is_float(inputs[i]))
            return inputs[i]->type.dtype;
    return inputs[0]->type.dtype;
}

static DType working_type(const OpDef *def, Value *const *inputs, size_t count) {
    return def->traits & OP_MOVES ? moved_type(inputs, count) : DTYPE_F32;
}

static Node *append(Backward *b, const OpDef *def, Value *const *inputs, size_t count) {
    Graph *graph = b->node->graph;
    DType dtype = working_type(def, inputs, count);
    bool takes_any = def->traits & (OP_ANY_FLOATS | OP_SHAPE_ONLY | OP_CONVERTS);
    Value **typed = arena_copy(graph->model->arena, inputs, count, sizeof *typed);
    for (size_t i = 0; i < count; i++)
        if (!takes_any && is_float(typed[i]))
            typed[i] = emit_cast(b, typed[i], dtype);
    Node *node = def_node_new(graph, graph->last, def, count, 0);
    node->name = arena_format(graph->model->arena, "%s_gradient", node_label(b->node));
    node->provenance = b->node->provenance;
    for (size_t i = 0; i < count; i++)
        node_set_input(node, i, typed[i]);
    return node;
}

Value *add_output(Node *node, size_t k, DType dtype) {
    Value *value = value_new(node->graph, fresh_name(node->graph->model, node_label(node)));
    value->type = tensor_type(dtype);
    node_set_output(node, k, value);
    return value;
}

Value *emit(Backward *b, const OpDef *def, Value *const *inputs, size_t count) {
    return add_output(append(b, def, inputs, count), 0, working_type(def, inputs, count));
}

static void copy_attributes(Node *to, const Node *from) {
    for (size_t i = 0; i < from->attributes.count; i++)
        attr_set(to, from->attributes.items[i]);
}

Node *emit_like(Backward *b, const OpDef *def, Value *const *inputs, size_t count) {
    Node *node = append(b, def, inputs, count);
    copy_attributes(node, b->node);
    return node;
}

Value *with_attributes(const Backward *b, Value *value) {
    copy_attributes(value->producer, b->node);
    return value;
}

Value *emit_constant(Backward *b, DType dtype, Shape shape, const void *elements) {
    Graph *graph = b->node->graph;
    Value *value = value_new(graph, fresh_name(graph->model, "constant"));
    graph_add_initializer(
        graph, value,
        literal_new(graph->model->arena, dtype, (size_t)shape.rank, shape.dims, elements));
    return value;
}

Value *emit_scalar(Backward *b, float number) {
    return emit_constant(b, DTYPE_F32, (Shape){0}, &number);
}

Value *emit_cast(Backward *b, Value *value, DType dtype) {
    Graph *graph = b->node->graph;
    if (value->type.dtype == dtype)
        return value;
    Node *cast = cast_new(graph, graph->last, value, dtype);
    cast->provenance = b->node->provenance;
    return cast->outputs[0];
}

Value *emit_factor(Backward *b, Value *value) {
    DType dtype = b->x[0]->type.dtype;
    return emit_cast(b, value, dtype_in(dtype, HALVES) ? dtype : DTYPE_F32);
}

Value *emit_shape(Backward *b, Value *value) {
    return with_type(EMIT(b, "Shape", value), DTYPE_I64);
}

Value *emit_reshape(Backward *b, Value *value, Value *like) {
    return with_int(EMIT(b, "Reshape", value, emit_shape(b, like)), "allowzero", 1);
}

Value *emit_zeros(Backward *b, Value *like, DType dtype) {
    Value *zero = emit_constant(b, dtype, (Shape){0}, &(uint64_t){0});
    return EMIT(b, "Expand", zero, emit_shape(b, like));
}

Value *emit_sum_to(Backward *b, Value *value, Value *like) {
    return EMIT_OP(b, &op_SumTo, value, emit_shape(b, like));
}

Value *emit_times(Backward *b, Value *value, float factor) {
    return factor == 1 ? value : EMIT(b, "Mul", value, emit_scalar(b, factor));
}

void give(Backward *b, size_t input, Value *gradient) {
    if (wants(b, input))
        b->operands[input].gradient = emit_cast(b, gradient, b->operands[input].dtype);
}

// Rounding comes before the sum, which mostly has nothing to add and is then a view.
void give_broadcast(Backward *b, size_t input, Value *gradient) {
    if (!wants(b, input))
        return;
    DType dtype = b->operands[input].dtype;
    if (dtype_in(dtype, HALVES))
        gradient = emit_cast(b, gradient, dtype);
    give(b, input, with_type(emit_sum_to(b, gradient, b->x[input]), dtype));
}

void give_output(Backward *b, size_t input, Node *node, size_t k) {
    if (wants(b, input))
        give(b, input, add_output(node, k, b->operands[input].dtype));
}

Value *take_gradient(Backward *b, size_t output) {
    Value *gradient = b->output_gradients[output], *result = b->node->outputs[output];
    b->output_gradients[output] = NULL;
    return gradient ? gradient : emit_zeros(b, result, result->type.dtype);
}

Node *compute_with(Backward *b, const OpDef *def) {
    Node *node = def_node_new(b->node->graph, b->node, def, b->node->input_count, 1);
    node->name = node_label(b->node);
    node->provenance = b->node->provenance;
    for (size_t i = 0; i < node->input_count; i++)
        node_set_input(node, i, b->x[i]);
    copy_attributes(node, b->node);
    add_output(b->node, 0, b->y->type.dtype); // it stays only if its other outputs are used
    node_set_output(node, 0, b->y);
    return node;
}

Value *emit_adjoint(Backward *b, const OpDef *def, Value *dy) {
    Value *shape = emit_shape(b, b->x[0]);
    return with_attributes(b, EMIT_OP(b, def, shape, b->x[1], b->x[2], b->x[3], b->x[4], dy));
}

void shape_from_input_0(const OpCall *call) {
    call->out[0]->shape = tensor_as_shape(call->in[0]);
}

OpCall adjoint_as_forward(const OpCall *call) {
    Tensor *x = NEW(call->scratch, Tensor);
    *x = (Tensor){.dtype = DTYPE_F32, .shape = tensor_as_shape(call->in[0])};
    OpCall forward = *call;
    forward.in = arena_copy(call->scratch, call->in, OP_PORTS, sizeof *call->in);
    call_set_input(&forward, 0, x);
    return forward;
}

void identity_gradient(Backward *b) {
    give(b, 0, b->dy);
}

void reshape_gradient(Backward *b) {
    give(b, 0, emit_reshape(b, b->dy, b->x[0]));
}
