// Window functions and the mel filter bank. They are small and nearly always folded into
// constants, so they are computed in fp64 and converted to the result's type.
#include <math.h>

#include "ops/signal/parameter.h"

static double *wide_result(const OpCall *call) {
    return NEW_ARRAY(call->scratch, double, tensor_count(call->out[0]));
}

static void store_result(const OpCall *call, const double *wide) {
    Tensor *result = call->out[0];
    convert_elements(result->dtype, result->data, DTYPE_F64, wide, tensor_count(result));
}

// ---- Windows

static void window_shape(const OpCall *call) {
    call->out[0]->shape = SHAPE(integer_at_least(0, call->in[0], "size"));
}

static void cosine_sum_window(const OpCall *call, double a0, double a1, double a2) {
    int64_t size = tensor_count(call->out[0]);
    int64_t period = attr_int(call->node, "periodic", 1) ? size : size - 1;
    double *window = wide_result(call);
    for (int64_t i = 0; i < size; i++) {
        // A symmetric window of one sample is its own peak.
        double angle = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        window[i] = a0 + a2 * cos(2 * angle) - a1 * cos(angle);
    }
    store_result(call, window);
}

static void hann_run(const OpCall *call) {
    cosine_sum_window(call, 0.5, 0.5, 0);
}

const OpDef op_HannWindow = {"HannWindow",
                             .precision = CLASS_DENY,
                             .result = {.attribute = "output_datatype", .fallback = DTYPE_F32},
                             .shape = window_shape,
                             .shape_inputs = INPUT(0),
                             .run = hann_run};

static void hamming_run(const OpCall *call) {
    cosine_sum_window(call, attr_float(call->node, "alpha", 0.54f),
                      attr_float(call->node, "beta", 0.46f), 0);
}

const OpDef op_HammingWindow = {"HammingWindow",
                                .precision = CLASS_DENY,
                                .result = {.attribute = "output_datatype", .fallback = DTYPE_F32},
                                .shape = window_shape,
                                .shape_inputs = INPUT(0),
                                .run = hamming_run};

static void blackman_run(const OpCall *call) {
    cosine_sum_window(call, 0.42, 0.5, 0.08);
}

const OpDef op_BlackmanWindow = {"BlackmanWindow",
                                 .precision = CLASS_DENY,
                                 .result = {.attribute = "output_datatype", .fallback = DTYPE_F32},
                                 .shape = window_shape,
                                 .shape_inputs = INPUT(0),
                                 .run = blackman_run};

// ---- MelWeightMatrix

static void mel_shape(const OpCall *call) {
    call->out[0]->shape = SHAPE(integer_at_least(1, call->in[1], "dft_length") / 2 + 1,
                                integer_at_least(0, call->in[0], "num_mel_bins"));
}

static double mel_of(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

static double hertz_of(double mel) {
    return 700 * (pow(10, mel / 2595) - 1);
}

// The spectrum's bins at which triangle i starts, peaks and ends are corners i, i + 1 and i + 2.
static const int64_t *mel_corners(const OpCall *call, int64_t count, int64_t bins) {
    double length = tensor_real(call->in[1], 0);
    double rate = (double)integer_at_least(1, call->in[2], "sample_rate");
    double low = tensor_real(single_number(call->in[3], "lower_edge_hertz"), 0);
    double high = tensor_real(single_number(call->in[4], "upper_edge_hertz"), 0);
    if (!(low >= 0 && low <= high))
        fail("the edges must rise from 0 Hz or more, but are %g and %g Hz", low, high);
    double step = (mel_of(high) - mel_of(low)) / (double)count;
    int64_t *corners = NEW_ARRAY(call->scratch, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        double bin = floor((length + 1) * hertz_of(mel_of(low) + (double)i * step) / rate);
        if (!(bin < (double)bins))
            fail("the upper edge of %g Hz is above half the sample rate of %g Hz", high, rate);
        corners[i] = (int64_t)bin;
    }
    return corners;
}

static void mel_run(const OpCall *call) {
    int64_t bins = call->out[0]->shape.dims[0], bands = call->out[0]->shape.dims[1];
    const int64_t *corners = mel_corners(call, bands + 2, bins);
    double *weights = wide_result(call);
    for (int64_t band = 0; band < bands; band++) {
        int64_t start = corners[band], peak = corners[band + 1], end = corners[band + 2];
        for (int64_t bin = start; bin < peak; bin++)
            weights[bin * bands + band] = (double)(bin - start) / (double)(peak - start);
        weights[peak * bands + band] = 1;
        for (int64_t bin = peak + 1; bin < end; bin++)
            weights[bin * bands + band] = (double)(end - bin) / (double)(end - peak);
    }
    store_result(call, weights);
}

const OpDef op_MelWeightMatrix = {"MelWeightMatrix",
                                  .precision = CLASS_DENY,
                                  .result = {.attribute = "output_datatype", .fallback = DTYPE_F32},
                                  .shape = mel_shape,
                                  .shape_inputs = INPUT(0) | INPUT(1),
                                  .run = mel_run};
