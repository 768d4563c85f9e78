// An expansion and the depthwise convolution after it, a band of lines at a time. The wide images
// between them never exist whole: each worker holds the rows under its band, in its own cache.
#include <string.h>

#include "base/parallel.h"
#include "runtime/cpu/layer.h"

// Rows of the wide images, counted through all of them.
typedef struct {
    WindowRange range;
    float *elements;
} HeldRows;

typedef struct {
    Layer expansion;
    Depthwise depthwise;
    int64_t row_size;          // of the wide images
    int64_t band_lines, bands; // in one image
    HeldRows *held;            // by worker
} Pair;

static void expand_rows(const Pair *pair, WindowRange rows, float *to) {
    Layer layer = pair->expansion;
    int64_t width = layer.window.across.input, depth = layer.window.channels;
    layer.epilogue.result.data = to;
    BlockedProduct blocked = layer_product(&layer, (rows.end - rows.begin) * width);
    blocked.product.a = matrix_by_rows(layer.x + rows.begin * width * depth, depth);
    blocked_multiply(&blocked);
}

// A worker mostly goes on to the next band, which shares rows with its last one.
static void hold_rows(const Pair *pair, HeldRows *held, WindowRange rows) {
    int64_t skipped = rows.begin - held->range.begin;
    int64_t kept = skipped < 0 ? 0 : MAX(MIN(held->range.end, rows.end) - rows.begin, 0);
    if (kept > 0)
        memmove(held->elements, held->elements + skipped * pair->row_size,
                (size_t)(kept * pair->row_size) * sizeof(float));
    expand_rows(pair, (WindowRange){rows.begin + kept, rows.end},
                held->elements + kept * pair->row_size);
    held->range = rows;
}

static int64_t row_within(const WindowAxis *down, int64_t row) {
    return MIN(MAX(row, 0), down->input);
}

static void convolve_band(void *context, int worker, int64_t task) {
    const Pair *pair = context;
    const WindowAxis *down = &pair->depthwise.layer.window.down;
    int64_t image = task / pair->bands, first = task % pair->bands * pair->band_lines;
    int64_t end = MIN(first + pair->band_lines, down->output);
    int64_t top = row_within(down, window_element(down, first, 0));
    int64_t bottom = row_within(down, window_element(down, end - 1, down->kernel - 1) + 1);
    HeldRows *held = &pair->held[worker];
    hold_rows(pair, held, (WindowRange){image * down->input + top, image * down->input + bottom});
    Depthwise depthwise = pair->depthwise;
    depthwise.layer.x = held->elements;
    depthwise.x_first = held->range.begin * pair->row_size;
    for (int64_t line = first; line < end; line++)
        depthwise_line(&depthwise, image * down->output + line);
}

// As many lines as have their rows in the second-level cache, while every worker gets a band.
static int64_t band_lines(const ImageWindow *window, int64_t row_size, int workers) {
    enum { HELD_ELEMENTS = 1 << 15 };
    const WindowAxis *down = &window->down;
    int64_t spare_rows = MAX(HELD_ELEMENTS / MAX(row_size, 1) - window_extent(down), 0);
    int64_t share = divide_up(down->output, divide_up(workers, window->images));
    return even_step(down->output, MIN(spare_rows / down->stride + 1, share), 1);
}

void convolve_expanding(const Layer *expansion, const Layer *depthwise) {
    Arena *scratch = depthwise->epilogue.call->scratch;
    ImageWindow window = depthwise->window;
    const WindowAxis *down = &window.down;
    Pair pair = {*expansion, depthwise_of(depthwise), window.across.input * window.channels};
    Workers workers = parallel_workers(window.images * down->output, pair.row_size);
    pair.band_lines = band_lines(&window, pair.row_size, workers.count);
    pair.bands = divide_up(down->output, pair.band_lines);
    int64_t rows = MIN(down->input, (pair.band_lines - 1) * down->stride + window_extent(down));
    pair.held = NEW_ARRAY(scratch, HeldRows, workers.count);
    for (int i = 0; i < workers.count; i++)
        pair.held[i] = (HeldRows){
            .elements = arena_buffer(scratch, (size_t)(rows * pair.row_size), sizeof(float))};
    parallel_tasks(window.images * pair.bands, workers, convolve_band, &pair);
}
