// The gradient of any operator that only moves elements. Running it on the elements' numbers tells
// where each one went, and the gradient is then added back along those ways.
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/gradient.h"

// They count from 1, which leaves 0 for a result that comes from elsewhere.
static void numbers_run(const OpCall *call) {
    int64_t *numbers = call->out[0]->data, count = tensor_count(call->out[0]);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i + 1;
}

static const OpDef op_Numbers = {AMPC_OP("Numbers", "B", "B"), .shape = shape_from_input_0,
                                 .shape_inputs = INPUT(0), .run = numbers_run};

// From a shape, a number for each element of the gradient, and the gradient.
static void add_back_run(const OpCall *call) {
    const int64_t *numbers = call->in[1]->data;
    const float *dy = floats_of(call->scratch, call->in[2]);
    float *dx = floats_accumulator(call->scratch, call->out[0]);
    for (int64_t i = 0, count = tensor_count(call->in[1]); i < count; i++)
        if (numbers[i] > 0)
            dx[numbers[i] - 1] += dy[i];
    floats_write(call->out[0], 0, tensor_count(call->out[0]), dx);
}

static const OpDef op_AddBack = {ADJOINT_OP("AddBack", "BBA"), .run = add_back_run};

static Value *emit_numbers(Backward *b, Value *like) {
    return with_type(EMIT_OP(b, &op_Numbers, emit_shape(b, like)), DTYPE_I64);
}

static void give_back(Backward *b, size_t input, Value *numbers) {
    give(b, input, EMIT_OP(b, &op_AddBack, emit_shape(b, b->x[input]), numbers, b->dy));
}

void moved_gradient(Backward *b) {
    size_t count = MIN(b->node->input_count, OP_PORTS);
    for (size_t input = 0; input < count; input++) {
        if (!wants(b, input))
            continue;
        Value *inputs[OP_PORTS];
        for (size_t i = 0; i < count; i++) {
            bool is_moved = b->x[i] && dtype_in(b->x[i]->type.dtype, FLOATS);
            inputs[i] = i == input ? emit_numbers(b, b->x[i])
                        : is_moved ? emit_zeros(b, b->x[i], DTYPE_I64)
                                   : b->x[i];
        }
        give_back(b, input, add_output(emit_like(b, b->node->def, inputs, count), 0, DTYPE_I64));
    }
}

void top_k_gradient(Backward *b) {
    Value *picked = EMIT(b, "GatherElements", emit_numbers(b, b->x[0]), b->node->outputs[1]);
    give_back(b, 0, with_int(picked, "axis", attr_int(b->node, "axis", -1)));
}

// PyTorch's unbind and split. The gradient of such a sequence is that of the tensor that was split.
void sequence_at_gradient(Backward *b) {
    const Node *split = b->x[0]->producer;
    if (!split || !node_is(split, "SplitToSequence"))
        fail_as(STATUS_UNSUPPORTED,
                "there is no gradient rule for a sequence that SplitToSequence did not make");
    Value *whole = node_input(split, 0);
    Value *pieces = EMIT_OP(b, split->def, emit_numbers(b, whole), node_input(split, 1));
    pieces->type = (Type){CONTAINER_SEQUENCE, DTYPE_I64};
    with_int(with_int(pieces, "axis", attr_int(split, "axis", 0)), "keepdims",
             attr_int(split, "keepdims", 1));
    Value *numbers = with_type(EMIT_OP(b, b->node->def, pieces, b->x[1]), DTYPE_I64);
    give(b, 0, EMIT_OP(b, &op_AddBack, emit_shape(b, whole), numbers, b->dy));
}
