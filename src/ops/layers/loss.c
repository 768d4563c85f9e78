// Classification losses, over scores of shape [batch, classes, ...] and labels of [batch, ...].
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/lines.h"
#include "ops/layers/reals.h"
#include "ops/layers/softmax.h"

typedef enum { REDUCE_MEAN, REDUCE_SUM, REDUCE_NONE } Reduction;

static Reduction reduction_of(const Node *node) {
    static const char *const choices[] = {"mean", "sum", "none", NULL};
    return (Reduction)attr_choice(node, "reduction", choices);
}

static void shape_loss(const OpCall *call) {
    expect_least_rank("the scores", call->in[0], 2);
    const Shape *scores = &call->in[0]->shape;
    Shape labels = SHAPE(scores->dims[0]);
    for (int axis = 2; axis < scores->rank; axis++)
        shape_push(&labels, scores->dims[axis]);
    expect_shape("the labels", call->in[1], labels);
    expect_shape("the weights", call->in[2], SHAPE(scores->dims[1]));
    call->out[0]->shape = reduction_of(call->node) == REDUCE_NONE ? labels : (Shape){0};
    set_output_shape(call, 1, *scores);
}

// Reads one score for each label, which is too little work for threads.
static void negative_log_likelihood(const OpCall *call, Reals log_probabilities) {
    Lines lines = lines_along(&call->in[0]->shape, 1);
    int64_t count = tensor_count(call->in[1]);
    int64_t *labels = arena_buffer(call->scratch, (size_t)count, sizeof *labels);
    convert_elements(DTYPE_I64, labels, call->in[1]->dtype, call->in[1]->data, count);
    const Attribute *ignored = attr_of_kind(call->node, "ignore_index", ATTR_INT);
    Reduction reduction = reduction_of(call->node);
    Reals result = reals_of(call->out[0]);

    double total_loss = 0, total_weight = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t label = labels[i];
        double loss = 0;
        if (!ignored || label != ignored->ints[0]) {
            if (label < 0 || label >= lines.length)
                fail("label %" PRId64 " is out of range for %" PRId64 " classes", label,
                     lines.length);
            double weight = call->in[2] ? real_at(reals_of(call->in[2]), label) : 1;
            int64_t sample = i / lines.inner, column = i % lines.inner;
            loss = -weight * real_at(log_probabilities,
                                     (sample * lines.length + label) * lines.inner + column);
            total_loss += loss;
            total_weight += weight;
        }
        if (reduction == REDUCE_NONE)
            real_set(result, i, loss);
    }
    if (reduction != REDUCE_NONE)
        real_set(result, 0, reduction == REDUCE_MEAN ? total_loss / total_weight : total_loss);
}

static void run_negative_log_likelihood(const OpCall *call) {
    negative_log_likelihood(call, reals_of(call->in[0]));
}

const OpDef op_NegativeLogLikelihoodLoss = {
    "NegativeLogLikelihoodLoss",        .precision = CLASS_DENY,         .shape = shape_loss,
    .run = run_negative_log_likelihood, .gradient = likelihood_gradient, .fixed_inputs = INPUT(2)};

static void run_cross_entropy(const OpCall *call) {
    const Tensor *scores = call->in[0];
    Reals log_probabilities = reals_of(scores);
    log_probabilities.data =
        call->out[1] ? call->out[1]->data : arena_buffer(call->scratch, tensor_size(scores), 1);
    log_softmax_along(log_probabilities.data, scores, 1);
    negative_log_likelihood(call, log_probabilities);
}

const OpDef op_SoftmaxCrossEntropyLoss = {"SoftmaxCrossEntropyLoss",
                                          .precision = CLASS_DENY,
                                          .shape = shape_loss,
                                          .run = run_cross_entropy,
                                          .gradient = cross_entropy_gradient,
                                          .fixed_inputs = INPUT(2)};
