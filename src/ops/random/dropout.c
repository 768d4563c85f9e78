#include "ops/elementwise/derivative.h"
#include "ops/random/generator.h"

static void check_single(const Tensor *tensor, const char *name) {
    if (tensor && tensor_count(tensor) != 1)
        fail("%s must be one number, but has shape %s", name, shape_text(&tensor->shape).chars);
}

static void dropout_shape(const OpCall *call) {
    check_single(call->in[1], "ratio");
    check_single(call->in[2], "training_mode");
    call->out[0]->shape = call->in[0]->shape;
    if (call->out[1])
        call->out[1]->shape = call->in[0]->shape;
}

typedef struct {
    const Tensor *data;
    uint8_t *mask; // null if it is not asked for
    double ratio;
} Dropout;

static void dropout_rule(const void *context, Block *block) {
    Dropout dropout = *(const Dropout *)context;
    int64_t count = block->count;
    double elements[BLOCK_SIZE], scale = 1 / (1 - dropout.ratio);
    block_read(block, dropout.data, elements);
    if (dropout.mask) {
        uint8_t *mask = dropout.mask + block->first;
        for (int64_t i = 0; i < count; i++)
            mask[i] = block->numbers[i] >= dropout.ratio;
    }
    for (int64_t i = 0; i < count; i++)
        block->numbers[i] = elements[i] * (block->numbers[i] >= dropout.ratio ? scale : 0);
}

static void dropout_run(const OpCall *call) {
    Dropout dropout = {call->in[0], call->out[1] ? call->out[1]->data : NULL, 0};
    if (call->in[2] && tensor_int(call->in[2], 0))
        dropout.ratio = call->in[1] ? tensor_real(call->in[1], 0) : 0.5;
    if (!(dropout.ratio >= 0 && dropout.ratio < 1))
        fail("ratio must lie in [0, 1), but is %g", dropout.ratio);
    if (dropout.ratio > 0) {
        fill_randomly(call, dropout_rule, &dropout);
        return;
    }
    memcpy(call->out[0]->data, dropout.data->data, tensor_size(dropout.data));
    if (dropout.mask)
        memset(dropout.mask, true, (size_t)tensor_count(dropout.data));
}

PARTIAL(DropoutGrad, a != 0 ? dy / (1 - b) : 0)

static void dropout_gradient(Backward *b) {
    Value *mask =
        node_output(b->node, 1) ? b->node->outputs[1] : add_output(b->node, 1, DTYPE_BOOL);
    Value *is_on = b->x[2] ? emit_cast(b, b->x[2], DTYPE_F32) : emit_scalar(b, 0);
    Value *ratio = EMIT(b, "Mul", is_on, b->x[1] ? b->x[1] : emit_scalar(b, 0.5f));
    give(b, 0, EMIT_OP(b, &op_DropoutGrad, b->dy, mask, ratio));
}

const OpDef op_Dropout = {"Dropout",
                          .traits = OP_RANDOM | OP_TAKES_HALF,
                          .precision = CLASS_FOLLOW,
                          .exact_inputs = INPUT(1),
                          .shape = dropout_shape,
                          .run = dropout_run,
                          .gradient = dropout_gradient,
                          .fixed_inputs = INPUT(1)};
