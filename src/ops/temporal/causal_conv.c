// CausalConvWithState: a depthwise convolution in time that sees only the past. Its state is the
// last samples of the input, from which the next call goes on.
#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"

enum { IN_X, IN_WEIGHT, IN_BIAS, IN_PAST };
enum { OUT_Y, OUT_PRESENT };

typedef struct {
    const OpCall *call;
    int64_t batch, channels, length, taps, dilation;
    int64_t history; // the length of the state
    bool has_silu;
    int64_t grain; // the rows that are worth a thread, or a look at the clock
} CausalConv;

static Shape state_shape(const CausalConv *conv) {
    return SHAPE(conv->batch, conv->channels, conv->history);
}

static CausalConv conv_of(const OpCall *call) {
    static const char *const ACTIVATIONS[] = {"none", "silu", "swish", NULL};
    const Node *node = call->node;
    expect_rank("input", call->in[IN_X], 3);
    expect_rank("weight", call->in[IN_WEIGHT], 3);
    const int64_t *dims = call->in[IN_X]->shape.dims;
    CausalConv conv = {call,
                       .batch = dims[0],
                       .channels = dims[1],
                       .length = dims[2],
                       .taps = MAX(call->in[IN_WEIGHT]->shape.dims[2], 1),
                       .dilation =
                           attr_find(node, "dilation") ? positive_attribute(node, "dilation") : 1,
                       .has_silu = attr_choice(node, "activation", ACTIVATIONS) != 0};
    conv.history = conv.taps > 1 ? dims_count((int64_t[]){conv.taps - 1, conv.dilation}, 2) : 0;
    expect_shape("weight", call->in[IN_WEIGHT], SHAPE(conv.channels, 1, conv.taps));
    expect_shape("bias", call->in[IN_BIAS], SHAPE(conv.channels));
    expect_shape("past_state", call->in[IN_PAST], state_shape(&conv));
    return conv;
}

static void shape_causal_conv(const OpCall *call) {
    CausalConv conv = conv_of(call);
    set_output_shape(call, OUT_Y, call->in[IN_X]->shape);
    set_output_shape(call, OUT_PRESENT, state_shape(&conv));
}

// `samples` are the history and then the input.
INLINED void convolve(const CausalConv *conv, int64_t channel, float *restrict y,
                      const float *samples) {
    const Tensor *biases = conv->call->in[IN_BIAS];
    const float *weights = (const float *)conv->call->in[IN_WEIGHT]->data + channel * conv->taps;
    float bias = biases ? ((const float *)biases->data)[channel] : 0;
    int64_t length = conv->length;
    for (int64_t t = 0; t < length; t++)
        y[t] = bias + weights[0] * samples[t];
    for (int64_t tap = 1; tap < conv->taps; tap++)
        for (int64_t t = 0; t < length; t++)
            y[t] += weights[tap] * samples[tap * conv->dilation + t];
    if (conv->has_silu)
        for (int64_t t = 0; t < length; t++)
            y[t] *= vector_sigmoid(y[t]);
}

// A row is one channel of one sample.
VECTORIZED static void convolve_rows(void *context, int64_t begin, int64_t end) {
    const CausalConv *conv = context;
    const Tensor *x = conv->call->in[IN_X], *past = conv->call->in[IN_PAST];
    const Tensor *y = conv->call->out[OUT_Y], *present = conv->call->out[OUT_PRESENT];
    int64_t length = conv->length, history = conv->history;
    Arena *arena = scratch_arena();
    float *samples = floats_zeroed(arena, history + length);
    for (int64_t row = begin; row < end; row++) {
        if (row % conv->grain == 0)
            budget_check();
        if (past)
            memcpy(samples, (const float *)past->data + row * history, history * sizeof(float));
        memcpy(samples + history, (const float *)x->data + row * length, length * sizeof(float));
        if (y)
            convolve(conv, row % conv->channels, (float *)y->data + row * length, samples);
        if (present)
            memcpy((float *)present->data + row * history, samples + length,
                   history * sizeof(float));
    }
    arena_free(arena);
}

static void run_causal_conv(const OpCall *call) {
    CausalConv conv = conv_of(call);
    conv.grain = grain_for(dims_count((int64_t[]){conv.length, conv.taps}, 2) + conv.history);
    parallel_for(conv.batch * conv.channels, conv.grain, convolve_rows, &conv);
}

// The state holds copies of the input, so no rounding builds up in it.
const OpDef op_CausalConvWithState = {"CausalConvWithState", .precision = CLASS_ALLOW,
                                      .bias_inputs = INPUT(IN_BIAS), .shape = shape_causal_conv,
                                      .run = run_causal_conv};
