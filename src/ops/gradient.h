// What a gradient rule is written with. A rule adds nodes that turn the gradient of its node's
// result into those of its inputs, and gives each to the driver (passes/autodiff):
//
//     static void mul_gradient(Backward *b) {
//         give_broadcast(b, 0, EMIT(b, "Mul", b->dy, b->x[1]));
//         give_broadcast(b, 1, EMIT(b, "Mul", b->dy, b->x[0]));
//     }
//
// A rule need not ask what is wanted, since unused nodes are removed. Nor does it mind precision:
// what it emits computes fp32, and what it gives is rounded as the input's type demands. Shapes and
// ranks are unknown until the graph runs.
#pragma once

#include "ops/build.h"
#include "ops/op.h"

typedef struct {
    bool is_wanted;
    DType dtype;     // of its gradient
    Value *gradient; // what the rule gave
} InputGradient;

typedef struct Backward {
    Node *node;
    Value **x;     // its inputs; at least OP_PORTS, null where omitted
    Value *y, *dy; // its first output, and the gradient of that
    // For a rule that can do with a rounded result: its half copy if there is one, else `y`.
    Value *kept_y;
    // The gradients of the other outputs, by output. Taking one leaves null.
    Value **output_gradients;
    InputGradient *operands; // by input; at least OP_PORTS
} Backward;

static inline bool wants(const Backward *b, size_t input) {
    return b->operands[input].is_wanted;
}

void give(Backward *b, size_t input, Value *gradient);
// For an input that was broadcast: the gradient is summed down to its shape.
void give_broadcast(Backward *b, size_t input, Value *gradient);
// Makes output `k` of an emitted node the input's gradient, if that is wanted.
void give_output(Backward *b, size_t input, Node *node, size_t k);
// Zeros if the loss does not depend on that output.
Value *take_gradient(Backward *b, size_t output);

// ---- Nodes. Null omits an input.

#define EMIT(b, op_type, ...) emit(b, op_find("", op_type), VALUES(__VA_ARGS__))
#define EMIT_OP(b, def, ...) emit(b, def, VALUES(__VA_ARGS__))

// The result is fp32, but that of an operator which only moves elements has their type.
Value *emit(Backward *b, const OpDef *def, Value *const *inputs, size_t count);
// The same without an output, and with the attributes of the node being differentiated.
Node *emit_like(Backward *b, const OpDef *def, Value *const *inputs, size_t count);
Value *add_output(Node *node, size_t k, DType dtype);

// Gives an emitted value's node the attributes of the node being differentiated.
Value *with_attributes(const Backward *b, Value *value);

Value *emit_constant(Backward *b, DType dtype, Shape shape, const void *elements);
Value *emit_scalar(Backward *b, float number);
#define EMIT_INTS(b, ...)                                                                          \
    emit_constant(b, DTYPE_I64, SHAPE(SHAPE(__VA_ARGS__).rank), SHAPE(__VA_ARGS__).dims)
Value *emit_cast(Backward *b, Value *value, DType dtype);
Value *emit_factor(Backward *b, Value *value); // in the type in which the node multiplies
Value *emit_shape(Backward *b, Value *value);  // does not keep the value alive
Value *emit_reshape(Backward *b, Value *value, Value *like);
Value *emit_zeros(Backward *b, Value *like, DType dtype);
Value *emit_sum_to(Backward *b, Value *value, Value *like); // undoes broadcasting
Value *emit_times(Backward *b, Value *value, float factor);

// Has `def` compute the node's first output in its place, from the same inputs and attributes. That
// is for a form which saves something for the backward pass.
Node *compute_with(Backward *b, const OpDef *def);

// ---- Adjoints: operators that undo one which is linear in input 0. An adjoint has that one's
// attributes and inputs, but with the shape of input 0 in its place, and the gradient after them.

enum { ADJOINT_DY = 5 };
Value *emit_adjoint(Backward *b, const OpDef *def, Value *dy);
void shape_from_input_0(const OpCall *call);
// The call with an input 0 of that shape and no data, for the forward operator's own helpers.
OpCall adjoint_as_forward(const OpCall *call);
#define ADJOINT_OP(op_type, inputs)                                                                \
    AMPC_OP(op_type, inputs, "A"), .traits = OP_ANY_FLOATS, .shape = shape_from_input_0,           \
                                   .shape_inputs = INPUT(0)

// ---- Rules that several families share.

void identity_gradient(Backward *b);
void reshape_gradient(Backward *b);
// For any operator whose results are copies of its float inputs' elements, or zeros.
void moved_gradient(Backward *b);

// to = `from` summed along the axes that broadcast `to`. Each has any float type.
void sum_to(Arena *scratch, const Tensor *to, const Tensor *from);
extern const OpDef op_SumTo; // of a tensor and a shape
