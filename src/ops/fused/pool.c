// Pooling with the channels last, so that a tap is a vector.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/fused/fused.h"
#include "ops/fused/image.h"
#include "ops/layers/expect.h"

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

// The first of equal maxima wins.
INLINED void challenge(float *restrict best, int64_t *restrict winners, const float *x,
                       int64_t element, int64_t channels) {
    for (int64_t c = 0; c < channels; c++) {
        bool wins = (x[c] > best[c]) | (x[c] != x[c]) | (winners[c] < 0);
        winners[c] = wins ? element + c : winners[c];
        best[c] = wins ? x[c] : best[c];
    }
}

// `x` holds the images from element `x_first` on.
INLINED void pool_pixel(const Pool *pool, int64_t line, int64_t column, float *y, const float *x,
                        int64_t x_first) {
    const ImageWindow *window = &pool->window;
    const Tensor *indices = pool->call->out[1];
    int64_t channels = window->channels, row = line % window->down.output;
    int64_t *winners =
        indices ? element_at(indices, (line * window->across.output + column) * channels) : NULL;
    float start = pool->takes_max ? -INFINITY : 0, share = 1;
    if (!pool->takes_max)
        share /= taps_counted(window->down, row, pool->counts_padding) *
                 taps_counted(window->across, column, pool->counts_padding);
    for (int64_t c = 0; c < channels; c++)
        y[c] = start;
    for (int64_t c = 0; winners && c < channels; c++)
        winners[c] = -1;
    ImageTaps taps = image_taps(window, line, column);
    for (int64_t i = 0; i < taps.rows; i++)
        for (int64_t j = 0; j < taps.columns; j++) {
            int64_t element = taps.first + i * taps.row_step + j * taps.column_step;
            if (winners)
                challenge(y, winners, x + element - x_first, element, channels);
            else
                add_tap(pool->takes_max, y, x + element - x_first, channels, share);
        }
}

VECTORIZED static void pool_lines(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    const WindowAxis *down = &pool->window.down, *across = &pool->window.across;
    const Tensor *images = pool->call->in[0], *results = pool->call->out[0];
    int64_t channels = pool->window.channels, row_size = across->input * channels;
    int64_t size = across->output * channels, most_rows = MIN(window_extent(down), down->input);
    Arena *arena = scratch_arena();
    float *rows = floats_new(arena, images->dtype == DTYPE_F32 ? 0 : most_rows * row_size);
    float *buffer = floats_new(arena, results->dtype == DTYPE_F32 ? 0 : size);
    for (int64_t line = begin; line < end; line++) {
        int64_t top = window_element(down, line % down->output, 0);
        top = MIN(MAX(top, 0), down->input - most_rows);
        int64_t first = (line / down->output * down->input + top) * row_size;
        const float *x = floats_read(images, first, most_rows * row_size, rows);
        float *y = floats_target(results, line * size, buffer);
        for (int64_t column = 0; column < across->output; column++)
            pool_pixel(pool, line, column, y + column * channels, x, first);
        floats_write(results, line * size, size, y);
    }
    arena_free(arena);
}

static ImageWindow pool_window(const OpCall *call) {
    Shape x = with_channels_first(call->in[0]->shape);
    Window window = window_of(call->node, spatial_shape(&x), NULL);
    return image_window(&window, x.dims[0], x.dims[1]);
}

static void shape_pool(const OpCall *call) {
    ImageWindow window = pool_window(call);
    Shape shape = call->in[0]->shape;
    shape.dims[1] = window.down.output;
    shape.dims[shape.rank - 2] = window.across.output;
    call->out[0]->shape = shape;
    set_output_shape(call, 1, shape);
}

static void run_pool(const OpCall *call) {
    Pool pool = {call, pool_window(call), call->node->def == &op_FusedMaxPool,
                 attr_int(call->node, "count_include_pad", 0) != 0};
    const ImageWindow *window = &pool.window;
    parallel_for(window->images * window->down.output,
                 grain_for(window->across.output * window->channels), pool_lines, &pool);
}

const OpDef op_FusedMaxPool = {AMPC_OP("FusedMaxPool", "A", "Ab"), .traits = OP_ANY_FLOATS,
                               .shape = shape_pool, .run = run_pool, .gradient = max_pool_gradient};
const OpDef op_FusedAveragePool = {AMPC_OP("FusedAveragePool", "A", "A"), .traits = OP_ANY_FLOATS,
                                   .shape = shape_pool, .run = run_pool,
                                   .gradient = average_pool_gradient};
