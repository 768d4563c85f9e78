// Depthwise convolution and pooling with the channels last. Each combines a window's taps channel
// by channel, with the totals of a few vectors of channels in registers.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/fused/layer.h"

#define INLINED static inline __attribute__((always_inline))

typedef enum { COMBINE_WEIGHTED, COMBINE_MAX, COMBINE_AVERAGE } Combination;
enum { WIDEST = 32 }; // channels at a time

typedef struct {
    Layer layer;
    ImageWindow window;
    const float *x, *weights;
    bool counts_padding;
} Sweep;

// The taps of one position that miss the padding.
typedef struct {
    const float *x, *weights; // at the first of them
    int64_t rows, columns;
    float share; // of each in an average
} Taps;

INLINED WindowRange taps_inside(const WindowAxis *axis, int64_t position) {
    int64_t first = window_element(axis, position, 0);
    bool is_whole = first >= 0 && first + window_extent(axis) <= axis->input;
    return is_whole ? (WindowRange){0, axis->kernel} : window_taps_inside(axis, position);
}

static int64_t taps_counted(WindowAxis axis, int64_t position, bool counts_padding) {
    if (counts_padding) {
        axis.input += axis.pad_begin + axis.pad_end;
        axis.pad_begin = 0;
    }
    WindowRange taps = taps_inside(&axis, position);
    return MAX(taps.end - taps.begin, 1);
}

INLINED Taps taps_at(const Sweep *sweep, Combination combination, int64_t image, int64_t row,
                     int64_t column) {
    const ImageWindow *window = &sweep->window;
    WindowRange down = taps_inside(&window->down, row),
                across = taps_inside(&window->across, column);
    Taps taps = {sweep->x, sweep->weights, down.end - down.begin, across.end - across.begin};
    if (taps.rows == 0 || taps.columns == 0)
        return (Taps){0};
    int64_t y = image * window->down.input + window_element(&window->down, row, down.begin);
    taps.x += (y * window->across.input + window_element(&window->across, column, across.begin)) *
              window->channels;
    if (combination == COMBINE_WEIGHTED)
        taps.weights += (down.begin * window->across.kernel + across.begin) * window->channels;
    if (combination == COMBINE_AVERAGE)
        taps.share = 1 / ((float)taps_counted(window->down, row, sweep->counts_padding) *
                          (float)taps_counted(window->across, column, sweep->counts_padding));
    return taps;
}

// Fills `count` channels of one position, from `first` on. `at` is the position's first element.
INLINED void combine_channels(const Sweep *sweep, Combination combination, const Taps *taps,
                              int64_t at, int64_t first, int count) {
    const ImageWindow *window = &sweep->window;
    float totals[WIDEST];
    for (int c = 0; c < count; c++)
        totals[c] = combination == COMBINE_MAX ? -INFINITY : 0;
    for (int64_t i = 0; i < taps->rows; i++)
        for (int64_t j = 0; j < taps->columns; j++) {
            const float *x =
                taps->x +
                (i * window->down.dilation * window->across.input + j * window->across.dilation) *
                    window->channels +
                first;
            int64_t tap_at = (i * window->across.kernel + j) * window->channels + first;
#pragma omp simd
            for (int c = 0; c < count; c++)
                if (combination == COMBINE_MAX)
                    totals[c] = x[c] > totals[c] || isnan(x[c]) ? x[c] : totals[c];
                else
                    totals[c] += x[c] * (combination == COMBINE_WEIGHTED ? taps->weights[tap_at + c]
                                                                         : taps->share);
        }
    if (combination == COMBINE_WEIGHTED)
        finish_row(finish_from(sweep->layer.finish, at, first), totals, count);
    memcpy(sweep->layer.result + at + first, totals, (size_t)count * sizeof *totals);
}

// A line is one row of one image of the result.
INLINED void combine_lines(const Sweep *given, Combination combination, int64_t begin,
                           int64_t end) {
    enum { NARROW = 8 };
    const Sweep sweep = *given; // a copy, which no store can alias
    int64_t channels = sweep.window.channels, height = sweep.window.down.output,
            width = sweep.window.across.output;
    for (int64_t line = begin; line < end; line++) {
        for (int64_t column = 0; column < width; column++) {
            Taps taps = taps_at(&sweep, combination, line / height, line % height, column);
            int64_t at = (line * width + column) * channels, first = 0;
            for (; first + WIDEST <= channels; first += WIDEST)
                combine_channels(&sweep, combination, &taps, at, first, WIDEST);
            for (; first + NARROW <= channels; first += NARROW)
                combine_channels(&sweep, combination, &taps, at, first, NARROW);
            for (; first < channels; first++)
                combine_channels(&sweep, combination, &taps, at, first, 1);
        }
        if (sweep.layer.activation)
            layer_activate(&given->layer, sweep.layer.result + line * width * channels,
                           width * channels);
    }
}

static void sweep_lines(Sweep *sweep, ParallelBody *body) {
    const ImageWindow *window = &sweep->window;
    parallel_for(window->images * window->down.output,
                 grain_for(window->across.output * window->channels), body, sweep);
}

// ---- Depthwise convolution

VECTORIZED static void convolve_lines(void *sweep, int64_t begin, int64_t end) {
    combine_lines(sweep, COMBINE_WEIGHTED, begin, end);
}

static void convolve(const Layer *layer) {
    const Tensor *const *in = layer->call->in;
    sweep_lines(
        &(Sweep){*layer, conv_window(layer->call), in[LAYER_X]->data, in[LAYER_WEIGHTS]->data},
        convolve_lines);
}

static void run_depthwise(const OpCall *call) {
    layer_run(call, conv_window(call).result, convolve);
}

const OpDef op_FusedDepthwiseConv = {"FusedDepthwiseConv", .traits = OP_TAKES_HALF,
                                     .shape = shape_conv_layer, .run = run_depthwise};

// ---- Pooling

static void shape_pool(const OpCall *call) {
    call->out[0]->shape = pool_window(call).result;
}

static void pool(const OpCall *call, ParallelBody *body) {
    sweep_lines(&(Sweep){{call, call->out[0]->data},
                         pool_window(call),
                         call->in[0]->data,
                         .counts_padding = attr_int(call->node, "count_include_pad", 0) != 0},
                body);
}

VECTORIZED static void maximize_lines(void *sweep, int64_t begin, int64_t end) {
    combine_lines(sweep, COMBINE_MAX, begin, end);
}

static void run_max_pool(const OpCall *call) {
    pool(call, maximize_lines);
}

const OpDef op_FusedMaxPool = {"FusedMaxPool", .shape = shape_pool, .run = run_max_pool};

VECTORIZED static void average_lines(void *sweep, int64_t begin, int64_t end) {
    combine_lines(sweep, COMBINE_AVERAGE, begin, end);
}

static void run_average_pool(const OpCall *call) {
    pool(call, average_lines);
}

const OpDef op_FusedAveragePool = {"FusedAveragePool", .shape = shape_pool,
                                   .run = run_average_pool};
