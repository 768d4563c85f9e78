// Pooling with the channels last, so that a tap is a vector.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/fused/layer.h"

typedef struct {
    const OpCall *call;
    ImageWindow window;
    bool takes_max, counts_padding;
} Pool;

static float taps_counted(WindowAxis axis, int64_t position, bool counts_padding) {
    if (counts_padding) {
        axis.input += axis.pad_begin + axis.pad_end;
        axis.pad_begin = 0;
    }
    WindowRange taps = window_taps_inside(&axis, position);
    return (float)MAX(taps.end - taps.begin, 1);
}

// NaN wins a maximum.
INLINED void add_tap(bool takes_max, float *restrict y, const float *x, int64_t channels,
                     float share) {
    for (int64_t c = 0; c < channels; c++) {
        float larger = x[c] > y[c] ? x[c] : y[c];
        y[c] = !takes_max ? y[c] + x[c] * share : isnan(x[c]) ? x[c] : larger;
    }
}

INLINED void pool_pixel(const Pool *pool, int64_t line, int64_t column) {
    const ImageWindow *window = &pool->window;
    int64_t channels = window->channels, row = line % window->down.output;
    const float *x = pool->call->in[0]->data;
    float *y =
        (float *)pool->call->out[0]->data + (line * window->across.output + column) * channels;
    float start = pool->takes_max ? -INFINITY : 0, share = 1;
    if (!pool->takes_max)
        share /= taps_counted(window->down, row, pool->counts_padding) *
                 taps_counted(window->across, column, pool->counts_padding);
    for (int64_t c = 0; c < channels; c++)
        y[c] = start;
    ImageTaps taps = image_taps(window, line, column);
    for (int64_t i = 0; i < taps.rows; i++)
        for (int64_t j = 0; j < taps.columns; j++)
            add_tap(pool->takes_max, y, x + taps.first + i * taps.row_step + j * taps.column_step,
                    channels, share);
}

VECTORIZED static void pool_lines(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    for (int64_t line = begin; line < end; line++)
        for (int64_t column = 0; column < pool->window.across.output; column++)
            pool_pixel(pool, line, column);
}

static void shape_pool(const OpCall *call) {
    call->out[0]->shape = pool_window(call).result;
}

static void run_pool(const OpCall *call) {
    Pool pool = {call, pool_window(call), call->node->def == &op_FusedMaxPool,
                 attr_int(call->node, "count_include_pad", 0) != 0};
    const ImageWindow *window = &pool.window;
    parallel_for(window->images * window->down.output,
                 grain_for(window->across.output * window->channels), pool_lines, &pool);
}

const OpDef op_FusedMaxPool = {"FusedMaxPool", .shape = shape_pool, .run = run_pool};
const OpDef op_FusedAveragePool = {"FusedAveragePool", .shape = shape_pool, .run = run_pool};
