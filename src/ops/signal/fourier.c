// DFT and STFT. Each describes where its signals lie, and one routine transforms them.
#include "base/parallel.h"
#include "ops/signal/fft.h"
#include "ops/signal/parameter.h"

enum { FOURIER_TYPES = FLOATS | ONLY(DTYPE_I32) | ONLY(DTYPE_I64) };
// Signals are transformed side by side to fill vectors, as far as they fit in a cache together.
enum { MOST_LANES = 8, CACHED_SAMPLES = 1 << 15 };

// A grid of signals in a tensor whose last axis holds the parts. Strides count samples.
typedef struct {
    const Tensor *tensor;
    int64_t row_stride, column_stride, sample_stride;
    int64_t samples;
} Signals;

typedef struct {
    Signals from, to;
    int64_t rows, columns, length;
    bool is_inverse;
    bool is_half_spectrum; // `from` leaves out the frequencies that mirror the others
    const double *window;  // null for none
    const Fft *fft;
    int64_t lanes;
} Transform;

static int64_t parts_of(const Tensor *tensor) {
    return tensor->shape.dims[tensor->shape.rank - 1];
}

static int64_t first_element(const Transform *transform, const Signals *signals, int64_t signal) {
    int64_t row = signal / transform->columns, column = signal % transform->columns;
    return (row * signals->row_stride + column * signals->column_stride) *
           parts_of(signals->tensor);
}

static void load_part(const Signals *from, int64_t first, int64_t count, double *lane,
                      int64_t lanes) {
    int64_t stride = from->sample_stride * parts_of(from->tensor);
    if (from->tensor->dtype == DTYPE_F64)
        for (int64_t i = 0; i < count; i++)
            lane[i * lanes] = ((const double *)from->tensor->data)[first + i * stride];
    else
        for (int64_t i = 0; i < count; i++)
            lane[i * lanes] = ((const float *)from->tensor->data)[first + i * stride];
}

static void store_part(const Signals *to, int64_t first, double scale, const double *lane,
                       int64_t lanes) {
    int64_t stride = to->sample_stride * parts_of(to->tensor);
    if (to->tensor->dtype == DTYPE_F64)
        for (int64_t i = 0; i < to->samples; i++)
            ((double *)to->tensor->data)[first + i * stride] = lane[i * lanes] * scale;
    else
        for (int64_t i = 0; i < to->samples; i++)
            ((float *)to->tensor->data)[first + i * stride] = (float)(lane[i * lanes] * scale);
}

static void load_signals(const Transform *transform, int64_t first, int64_t lanes, Complexes into) {
    const Signals *from = &transform->from;
    int64_t length = transform->length;
    int64_t count = MIN(from->samples, transform->is_half_spectrum ? length / 2 + 1 : length);
    memset(into.real, 0, (size_t)(length * lanes) * sizeof(double));
    memset(into.imaginary, 0, (size_t)(length * lanes) * sizeof(double));
    for (int64_t lane = 0; lane < lanes; lane++) {
        int64_t element = first_element(transform, from, first + lane);
        load_part(from, element, count, into.real + lane, lanes);
        if (parts_of(from->tensor) == 2)
            load_part(from, element + 1, count, into.imaginary + lane, lanes);
    }
    for (int64_t i = 0; transform->window && i < length; i++)
        for (int64_t at = i * lanes; at < (i + 1) * lanes; at++) {
            into.real[at] *= transform->window[i];
            into.imaginary[at] *= transform->window[i];
        }
    for (int64_t i = 1; transform->is_half_spectrum && i < length - i; i++)
        for (int64_t lane = 0; lane < lanes; lane++) {
            into.real[(length - i) * lanes + lane] = into.real[i * lanes + lane];
            into.imaginary[(length - i) * lanes + lane] = -into.imaginary[i * lanes + lane];
        }
}

static void store_signals(const Transform *transform, int64_t first, int64_t lanes,
                          Complexes results) {
    const Signals *to = &transform->to;
    double scale = transform->is_inverse ? 1 / (double)transform->length : 1;
    for (int64_t lane = 0; lane < lanes; lane++) {
        int64_t element = first_element(transform, to, first + lane);
        store_part(to, element, scale, results.real + lane, lanes);
        if (parts_of(to->tensor) == 2)
            store_part(to, element + 1, scale, results.imaginary + lane, lanes);
    }
}

static void transform_groups(void *context, int64_t begin, int64_t end) {
    const Transform *transform = context;
    const Fft *fft = transform->fft;
    Arena *scratch = scratch_arena();
    Complexes signals = fft_buffer(scratch, fft, transform->lanes);
    Complexes spare = fft_buffer(scratch, fft, transform->lanes);
    for (int64_t group = begin; group < end; group++) {
        int64_t first = group * transform->lanes;
        int64_t lanes = MIN(transform->lanes, transform->rows * transform->columns - first);
        load_signals(transform, first, lanes, signals);
        Complexes results =
            transform->is_inverse
                ? parts_exchanged(fft_run(fft, lanes, parts_exchanged(signals), spare))
                : fft_run(fft, lanes, signals, spare);
        store_signals(transform, first, lanes, results);
    }
    arena_free(scratch);
}

static void transform_all(const OpCall *call, Transform *transform) {
    enum { WORK_PER_SAMPLE = 16 };
    int64_t count = transform->rows * transform->columns;
    transform->fft = fft_new(call->scratch, transform->length);
    int64_t lanes = MIN(MIN(count, MOST_LANES), MAX(1, CACHED_SAMPLES / transform->length));
    transform->lanes = lanes;
    parallel_for((count + lanes - 1) / lanes,
                 grain_for(lanes * transform->length * WORK_PER_SAMPLE), transform_groups,
                 transform);
}

static void check_parts(const Tensor *signal, bool must_be_real) {
    if (signal->shape.rank < 2 || (parts_of(signal) != 1 && parts_of(signal) != 2))
        fail("the signal must end in an axis of 1 (real) or 2 (complex), but has shape %s",
             shape_text(&signal->shape).chars);
    if (must_be_real && parts_of(signal) != 1)
        fail("a one-sided spectrum needs a real signal, but its shape is %s",
             shape_text(&signal->shape).chars);
}

// ---- DFT

typedef struct {
    int axis;
    int64_t length;
    bool is_inverse, is_one_sided;
} Dft;

static Dft dft_of(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    Dft dft = {.is_inverse = attr_int(call->node, "inverse", 0) != 0,
               .is_one_sided = attr_int(call->node, "onesided", 0) != 0};
    check_parts(call->in[0], dft.is_one_sided && !dft.is_inverse);
    dft.axis =
        axis_of(call->in[2] ? tensor_int(single_number(call->in[2], "axis"), 0) : -2, shape->rank);
    if (dft.axis == shape->rank - 1)
        fail("the last axis holds real and imaginary parts, and cannot be transformed");
    int64_t samples = shape->dims[dft.axis];
    if (call->in[1])
        dft.length = integer_at_least(1, call->in[1], "dft_length");
    else
        dft.length = dft.is_inverse && dft.is_one_sided ? 2 * (samples - 1) : samples;
    if (dft.length < 1)
        fail("axis %d of shape %s is too short to transform", dft.axis, shape_text(shape).chars);
    return dft;
}

static void dft_shape(const OpCall *call) {
    Dft dft = dft_of(call);
    Shape shape = call->in[0]->shape;
    shape.dims[dft.axis] = dft.is_one_sided && !dft.is_inverse ? dft.length / 2 + 1 : dft.length;
    shape.dims[shape.rank - 1] = dft.is_one_sided && dft.is_inverse ? 1 : 2;
    call->out[0]->shape = shape;
}

static Signals signals_along(const Tensor *tensor, int axis) {
    int64_t samples = tensor->shape.dims[axis];
    int64_t columns = shape_span(&tensor->shape, axis + 1, tensor->shape.rank - 1);
    return (Signals){tensor, samples * columns, 1, columns, samples};
}

static void dft_run(const OpCall *call) {
    Dft dft = dft_of(call);
    const Shape *shape = &call->in[0]->shape;
    transform_all(call, &(Transform){
                            .from = signals_along(call->in[0], dft.axis),
                            .to = signals_along(call->out[0], dft.axis),
                            .rows = shape_span(shape, 0, dft.axis),
                            .columns = shape_span(shape, dft.axis + 1, shape->rank - 1),
                            .length = dft.length,
                            .is_inverse = dft.is_inverse,
                            .is_half_spectrum = dft.is_inverse && dft.is_one_sided,
                        });
}

const OpDef op_DFT = {"DFT",
                      .precision = CLASS_DENY,
                      .shape = dft_shape,
                      .shape_inputs = INPUT(1) | INPUT(2),
                      .run = dft_run,
                      .types = FOURIER_TYPES};

// ---- STFT

static int64_t frame_length_of(const OpCall *call) {
    const Tensor *window = call->in[2];
    if (window && window->shape.rank != 1)
        fail("the window must be a vector, but has shape %s", shape_text(&window->shape).chars);
    int64_t samples = call->in[0]->shape.dims[1];
    int64_t length = window ? window->shape.dims[0] : samples;
    if (call->in[3])
        length = integer_at_least(1, call->in[3], "frame_length");
    if (window && window->shape.dims[0] != length)
        fail("the window has %" PRId64 " samples, but frame_length is %" PRId64,
             window->shape.dims[0], length);
    if (length < 1 || length > samples)
        fail("a frame must have from 1 to the signal's %" PRId64 " samples, but has %" PRId64,
             samples, length);
    return length;
}

// PyTorch exports a real signal without the axis of parts.
static Tensor signal_with_parts(const OpCall *call) {
    Tensor signal = *call->in[0];
    if (signal.shape.rank == 2)
        shape_push(&signal.shape, 1);
    if (signal.shape.rank != 3)
        fail("the signal must be [batch, samples] or [batch, samples, 1 or 2], but has shape %s",
             shape_text(&signal.shape).chars);
    return signal;
}

static void stft_shape(const OpCall *call) {
    Tensor signal = signal_with_parts(call);
    const Shape *shape = &signal.shape;
    bool is_one_sided = attr_int(call->node, "onesided", 1) != 0;
    check_parts(&signal, is_one_sided);
    int64_t length = frame_length_of(call);
    int64_t frames = (shape->dims[1] - length) / integer_at_least(1, call->in[1], "frame_step") + 1;
    call->out[0]->shape = SHAPE(shape->dims[0], frames, is_one_sided ? length / 2 + 1 : length, 2);
}

static void stft_run(const OpCall *call) {
    Tensor signal = signal_with_parts(call);
    const Tensor *window = call->in[2];
    int64_t length = frame_length_of(call);
    int64_t frames = call->out[0]->shape.dims[1], bins = call->out[0]->shape.dims[2];
    double *weights = NULL;
    if (window) {
        weights = arena_buffer(call->scratch, (size_t)length, sizeof *weights);
        convert_elements(DTYPE_F64, weights, window->dtype, window->data, length);
    }
    transform_all(
        call, &(Transform){
                  .from = {&signal, signal.shape.dims[1], tensor_int(call->in[1], 0), 1, length},
                  .to = {call->out[0], frames * bins, bins, 1, bins},
                  .rows = signal.shape.dims[0],
                  .columns = frames,
                  .length = length,
                  .window = weights,
              });
}

const OpDef op_STFT = {"STFT",
                       .precision = CLASS_DENY,
                       .shape = stft_shape,
                       .shape_inputs = INPUT(1) | INPUT(3),
                       .run = stft_run,
                       .types = FOURIER_TYPES};
