// The gradients of the loss operators.
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/layers/lines.h"

// The forward operator has checked the labels.
static void likelihood_grad_run(const OpCall *call) {
    const Tensor *labels = call->in[1], *weights = call->in[2], *dy = call->in[ADJOINT_DY];
    const Attribute *ignored = attr_of_kind(call->node, "ignore_index", ATTR_INT);
    Lines lines = lines_along(&call->out[0]->shape, 1);
    int64_t count = tensor_count(labels);
    double *factors = NEW_ARRAY(call->scratch, double, count), total = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t label = tensor_int(labels, i);
        if (!ignored || label != ignored->ints[0])
            total += factors[i] = weights ? tensor_real(weights, label) : 1;
    }
    double divisor = same(attr_string(call->node, "reduction", "mean"), "mean") ? total : 1;
    float *dx = floats_accumulator(call->scratch, call->out[0]);
    for (int64_t i = 0; i < count; i++) {
        if (factors[i] == 0)
            continue;
        int64_t line = i / lines.inner * lines.length + tensor_int(labels, i);
        dx[line * lines.inner + i % lines.inner] =
            (float)(-tensor_real(dy, dy->shape.rank ? i : 0) * factors[i] / divisor);
    }
    floats_write(call->out[0], 0, tensor_count(call->out[0]), dx);
}

static const OpDef op_LikelihoodGrad = {ADJOINT_OP("LikelihoodGrad", "BCaaaA"),
                                        .run = likelihood_grad_run};

void likelihood_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_LikelihoodGrad, b->dy));
}

void cross_entropy_gradient(Backward *b) {
    Value *logs = node_output(b->node, 1), *dlogs = emit_adjoint(b, &op_LikelihoodGrad, b->dy);
    if (logs)
        dlogs = EMIT(b, "Add", dlogs, take_gradient(b, 1));
    else
        logs = add_output(b->node, 1, b->y->type.dtype);
    give(b, 0, emit_log_softmax_gradient(b, dlogs, logs, 1));
}
