// The gradient of Einsum is another Einsum: of the result's gradient and the other operands. What
// that cannot say is done after it: spreading along axes that the operand alone has, summing those
// along which it was broadcast, and writing to its diagonals.
#include "ops/backward/rules.h"
#include "ops/evaluate.h"
#include "ops/floats.h"
#include "ops/layers/offsets.h"
#include "ops/linear/equation.h"

// The call has the shape of operand `side`, the other operands, and dy.
typedef struct {
    const OpCall *call;
    const Tensor **in; // the operands in their order, with dy in place of that one
    size_t side, operands;
    Equation equation;
    char letters[LABEL_COUNT], next_letter; // ellipses are spelled out, so all labels get new ones
} Adjoint;

static void add_term(Adjoint *adjoint, Text *text, const Labels *labels, const char *after) {
    for (int i = 0; i < labels->count; i++) {
        char *letter = &adjoint->letters[labels->labels[i]];
        if (!*letter && adjoint->next_letter > 'z')
            fail_as(STATUS_UNSUPPORTED, "the equation has too many axes to be differentiated");
        if (!*letter) {
            *letter = adjoint->next_letter;
            adjoint->next_letter = (char)(*letter == 'Z' ? 'a' : *letter + 1);
        }
        text_add(text, "%c", *letter);
    }
    text_add(text, "%s", after);
}

// The operand's labels, once each, and of those only the ones in `wanted`.
static Labels distinct_labels(const Adjoint *adjoint, LabelSet wanted) {
    const Labels *own = &adjoint->equation.inputs[adjoint->side];
    Labels labels = {0};
    for (int i = 0; i < own->count; i++) {
        if (wanted & LABEL(own->labels[i]))
            labels.labels[labels.count++] = own->labels[i];
        wanted &= ~LABEL(own->labels[i]);
    }
    return labels;
}

static Tensor contract(Adjoint *adjoint, Labels *result_labels) {
    const OpCall *call = adjoint->call;
    Text text = text_new(call->scratch);
    LabelSet seen = 0;
    for (size_t i = 0; i < adjoint->operands; i++) {
        const Labels *labels =
            i == adjoint->side ? &adjoint->equation.output : &adjoint->equation.inputs[i];
        add_term(adjoint, &text, labels, i + 1 < adjoint->operands ? "," : "->");
        seen |= labels_as_set(labels);
    }
    *result_labels = distinct_labels(adjoint, seen);
    add_term(adjoint, &text, result_labels, "");

    Bytes equation = {(const uint8_t *)text.chars, text.length};
    Attribute attribute = {"equation", ATTR_STRING, .count = 1, .strings = &equation};
    Node node = {.op_type = "Einsum", .def = op_find("", "Einsum"), .attributes = {&attribute, 1}};
    Tensor result = {.dtype = DTYPE_F32}, *out[OP_PORTS] = {&result};
    OpCall inner = {&node, adjoint->in,   out,        adjoint->operands,
                    1,     call->scratch, call->heap, .multiplier = call->multiplier};
    call_shape(&inner);
    result.data = floats_new(call->scratch, tensor_count(&result));
    call_run(&inner);
    return result;
}

// For each combination of the operand's labels, the offset of its element in a tensor.
static const int64_t *offsets_in(const Adjoint *adjoint, const Shape *shape, const Labels *labels) {
    Labels all = distinct_labels(adjoint, ~(LabelSet)0);
    Shape space = {0};
    int64_t strides[MAX_RANK] = {0};
    for (int i = 0; i < all.count; i++) {
        shape_push(&space, adjoint->equation.sizes[all.labels[i]]);
        for (int axis = 0; axis < labels->count; axis++)
            if (labels->labels[axis] == all.labels[i] && shape->dims[axis] != 1)
                strides[i] += shape_span(shape, axis + 1, shape->rank);
    }
    return offset_table(adjoint->call->scratch, &space, strides);
}

static Adjoint adjoint_of(const OpCall *call) {
    Adjoint adjoint = {call, NEW_ARRAY(call->scratch, const Tensor *, call->input_count + OP_PORTS),
                       (size_t)attr_int(call->node, "side", 0), call->input_count - 1,
                       .next_letter = 'A'};
    for (size_t i = 0; i < adjoint.operands; i++)
        adjoint.in[i] = i == adjoint.side ? call->out[0] : call->in[i + (i < adjoint.side)];
    adjoint.equation = equation_of(&(OpCall){
        call->node, adjoint.in, .input_count = adjoint.operands, .scratch = call->scratch});
    adjoint.in[adjoint.side] = call->in[adjoint.operands];
    return adjoint;
}

static void einsum_grad_run(const OpCall *call) {
    const Tensor *dx = call->out[0];
    Adjoint adjoint = adjoint_of(call);
    Labels labels, all = distinct_labels(&adjoint, ~(LabelSet)0);
    Tensor product = contract(&adjoint, &labels);
    if (labels.count == dx->shape.rank && shape_equal(&product.shape, &dx->shape)) {
        memcpy(dx->data, product.data, tensor_size(dx));
        return;
    }
    const int64_t *to = offsets_in(&adjoint, &dx->shape, &adjoint.equation.inputs[adjoint.side]);
    const int64_t *from = offsets_in(&adjoint, &product.shape, &labels);
    int64_t count = 1;
    for (int i = 0; i < all.count; i++)
        count *= adjoint.equation.sizes[all.labels[i]];
    float *sums = floats_accumulator(call->scratch, dx);
    for (int64_t i = 0; i < count; i++)
        sums[to[i]] += ((const float *)product.data)[from[i]];
}

static const OpDef op_EinsumGrad = {AMPC_OP("EinsumGrad", "BA*", "A"), .traits = OP_MULTIPLIES,
                                    .shape = shape_from_input_0, .shape_inputs = INPUT(0),
                                    .run = einsum_grad_run};

void einsum_gradient(Backward *b) {
    size_t count = b->node->input_count;
    Value **inputs = NEW_ARRAY(scratch_arena(), Value *, count + 1);
    for (size_t side = 0; side < count; side++) {
        for (size_t i = 0; i < count; i++)
            inputs[i == side ? 0 : i + (i < side)] = i == side ? emit_shape(b, b->x[i]) : b->x[i];
        inputs[count] = b->dy;
        Value *gradient = with_attributes(b, emit(b, &op_EinsumGrad, inputs, count + 1));
        give(b, side, with_int(gradient, "side", (int64_t)side));
    }
}
