// Normalisations of [batch, channels, ...] that have a scale and a bias for each channel.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/reals.h"

typedef struct {
    Reals x, y;
    int64_t batch, channels, plane_size;
    double epsilon;
    double *scale, *bias;
    double *mean, *variance; // BatchNormalization's, by channel
    int64_t group_size;      // the others', in channels
} ChannelNorm;

// BatchNormalization takes a vector as a batch of one channel.
static int64_t channels_of(const Shape *shape) {
    return shape->rank > 1 ? shape->dims[1] : 1;
}

static void expect_channel_parameters(const OpCall *call, int least_rank) {
    static const char *const names[] = {"X", "scale", "the bias", "the mean", "the variance"};
    expect_least_rank(names[0], call->in[0], least_rank);
    for (size_t i = 1; i < COUNT_OF(names); i++)
        expect_shape(names[i], call->in[i], SHAPE(channels_of(&call->in[0]->shape)));
}

static ChannelNorm channel_norm_of(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    return (ChannelNorm){
        .x = reals_of(call->in[0]),
        .y = reals_of(call->out[0]),
        .batch = shape->dims[0],
        .channels = channels_of(shape),
        .plane_size = shape_span(shape, 2, shape->rank),
        .epsilon = attr_float(call->node, "epsilon", 1e-5f),
        .scale = doubles_of(call->scratch, call->in[1]),
        .bias = doubles_of(call->scratch, call->in[2]),
    };
}

static bool is_training(const Node *node) {
    return attr_int(node, "training_mode", 0) != 0;
}

static void shape_batch_norm(const OpCall *call) {
    expect_channel_parameters(call, 1);
    if ((call->out[1] || call->out[2]) && !is_training(call->node))
        fail("running_mean and running_var are outputs only in training mode");
    shape_like_input(call);
    set_output_shape(call, 1, call->in[3]->shape);
    set_output_shape(call, 2, call->in[4]->shape);
}

// After a dense layer a plane is one element, so the loops over channels are the inner ones.
VECTORIZED static void measure_channels(void *context, int64_t begin, int64_t end) {
    const ChannelNorm *norm = context;
    int64_t size = norm->plane_size;
    double count = (double)(norm->batch * size), *mean = norm->mean, *variance = norm->variance;
    for (int64_t sample = 0; sample < norm->batch; sample++) {
        Reals x = reals_from(norm->x, sample * norm->channels * size);
        for (int64_t c = begin; c < end; c++)
            mean[c] += size == 1 ? real_at(x, c) : reals_sum(reals_from(x, c * size), size);
    }
    for (int64_t c = begin; c < end; c++)
        mean[c] /= count;
    for (int64_t sample = 0; sample < norm->batch; sample++) {
        Reals x = reals_from(norm->x, sample * norm->channels * size);
        for (int64_t c = begin; c < end; c++)
            variance[c] += size == 1
                               ? (real_at(x, c) - mean[c]) * (real_at(x, c) - mean[c])
                               : reals_squared_distance(reals_from(x, c * size), size, mean[c]);
    }
    for (int64_t c = begin; c < end; c++)
        variance[c] /= count;
}

static void update_running(const OpCall *call, Tensor *updated, const Tensor *running,
                           const double *measured) {
    double momentum = attr_float(call->node, "momentum", 0.9f);
    for (int64_t c = 0; updated && c < tensor_count(running); c++)
        real_set(reals_of(updated), c,
                 real_at(reals_of(running), c) * momentum + measured[c] * (1 - momentum));
}

static void rescale_planes(void *context, int64_t begin, int64_t end) {
    const ChannelNorm *norm = context;
    for (int64_t plane = begin; plane < end; plane++) {
        int64_t c = plane % norm->channels, first = plane * norm->plane_size;
        reals_rescale(reals_from(norm->y, first), reals_from(norm->x, first), norm->plane_size,
                      norm->mean[c], norm->scale[c], norm->bias[c]);
    }
}

VECTORIZED static void rescale_rows(void *context, int64_t begin, int64_t end) {
    const ChannelNorm norm = *(const ChannelNorm *)context;
    for (int64_t row = begin; row < end; row++) {
        Reals x = reals_from(norm.x, row * norm.channels);
        Reals y = reals_from(norm.y, row * norm.channels);
        for (int64_t c = 0; c < norm.channels; c++)
            real_set(y, c, (real_at(x, c) - norm.mean[c]) * norm.scale[c] + norm.bias[c]);
    }
}

static void run_batch_norm(const OpCall *call) {
    ChannelNorm norm = channel_norm_of(call);
    if (is_training(call->node)) {
        norm.mean = NEW_ARRAY(call->scratch, double, norm.channels);
        norm.variance = NEW_ARRAY(call->scratch, double, norm.channels);
        parallel_for(norm.channels, grain_for(norm.batch * norm.plane_size), measure_channels,
                     &norm);
        update_running(call, call->out[1], call->in[3], norm.mean);
        update_running(call, call->out[2], call->in[4], norm.variance);
    } else {
        norm.mean = doubles_of(call->scratch, call->in[3]);
        norm.variance = doubles_of(call->scratch, call->in[4]);
    }
    for (int64_t c = 0; c < norm.channels; c++)
        norm.scale[c] /= sqrt(norm.variance[c] + norm.epsilon);
    if (norm.plane_size == 1)
        parallel_for(norm.batch, grain_for(norm.channels), rescale_rows, &norm);
    else if (norm.plane_size > 1)
        parallel_for(norm.batch * norm.channels, grain_for(norm.plane_size), rescale_planes, &norm);
}

const OpDef op_BatchNormalization = {
    "BatchNormalization",  .precision = CLASS_DENY,           .shape = shape_batch_norm,
    .run = run_batch_norm, .gradient = channel_norm_gradient, .fixed_inputs = INPUT(3) | INPUT(4)};

static void normalize_groups(void *context, int64_t begin, int64_t end) {
    const ChannelNorm *norm = context;
    int64_t size = norm->plane_size, count = norm->group_size * size;
    for (int64_t group = begin; group < end; group++) {
        Reals x = reals_from(norm->x, group * count), y = reals_from(norm->y, group * count);
        double mean = reals_sum(x, count) / (double)count;
        double variance = reals_squared_distance(x, count, mean) / (double)count;
        double factor = 1 / sqrt(variance + norm->epsilon);
        int64_t c = group * norm->group_size % norm->channels;
        for (int64_t first = 0; first < count; first += size, c++)
            reals_rescale(reals_from(y, first), reals_from(x, first), size, mean,
                          factor * norm->scale[c], norm->bias[c]);
    }
}

static void run_in_groups(const OpCall *call, int64_t groups) {
    ChannelNorm norm = channel_norm_of(call);
    norm.group_size = norm.channels / groups;
    parallel_for(norm.batch * groups, grain_for(norm.group_size * norm.plane_size),
                 normalize_groups, &norm);
}

static void shape_instance_norm(const OpCall *call) {
    expect_channel_parameters(call, 2);
    shape_like_input(call);
}

static void run_instance_norm(const OpCall *call) {
    run_in_groups(call, channels_of(&call->in[0]->shape));
}

const OpDef op_InstanceNormalization = {"InstanceNormalization", .precision = CLASS_DENY,
                                        .shape = shape_instance_norm, .run = run_instance_norm,
                                        .gradient = channel_norm_gradient};

static void shape_group_norm(const OpCall *call) {
    shape_instance_norm(call);
    int64_t channels = channels_of(&call->in[0]->shape);
    int64_t groups = positive_attribute(call->node, "num_groups");
    if (channels % groups != 0)
        fail("%" PRId64 " channels do not divide into %" PRId64 " groups", channels, groups);
}

static void run_group_norm(const OpCall *call) {
    run_in_groups(call, positive_attribute(call->node, "num_groups"));
}

const OpDef op_GroupNormalization = {"GroupNormalization", .precision = CLASS_DENY,
                                     .shape = shape_group_norm, .run = run_group_norm,
                                     .gradient = channel_norm_gradient};
