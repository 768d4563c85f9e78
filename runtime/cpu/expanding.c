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
} Job;

static void expand_rows(const Job *job, WindowRange rows, float *to) {
    Layer layer = job->expansion;
    int64_t width = layer.window.across.input, depth = layer.window.channels;
    layer.epilogue.result.data = to;
    BlockedProduct blocked = layer_product(&layer, (rows.end - rows.begin) * width);
    blocked.product.a = matrix_by_rows(layer.x + rows.begin * width * depth, depth);
    blocked_multiply(&blocked);
}

// A worker mostly goes on to the next band, which shares rows with its last one.
static void hold_rows(const Job *job, HeldRows *held, WindowRange rows) {
    int64_t skipped = rows.begin - held->range.begin;
    int64_t kept = skipped < 0 ? 0 : MAX(MIN(held->range.end, rows.end) - rows.begin, 0);
    if (kept > 0)
        memmove(held->elements, held->elements + skipped * job->row_size,
                (size_t)(kept * job->row_size) * sizeof(float));
    expand_rows(job, (WindowRange){rows.begin + kept, rows.end},
                held->elements + kept * job->row_size);
    held->range = rows;
}

static int64_t row_within(const WindowAxis *down, int64_t row) {
    return MIN(MAX(row, 0), down->input);
}

static void convolve_band(void *context, int worker, int64_t task) {
    const Job *job = context;
    const WindowAxis *down = &job->depthwise.layer.window.down;
    int64_t image = task / job->bands, first = task % job->bands * job->band_lines;
    int64_t end = MIN(first + job->band_lines, down->output);
    int64_t top = row_within(down, window_element(down, first, 0));
    int64_t bottom = row_within(down, window_element(down, end - 1, down->kernel - 1) + 1);
    HeldRows *held = &job->held[worker];
    hold_rows(job, held, (WindowRange){image * down->input + top, image * down->input + bottom});
    Depthwise depthwise = job->depthwise;
    depthwise.layer.x = held->elements;
    depthwise.x_first = held->range.begin * job->row_size;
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
    Job job = {*expansion, depthwise_of(depthwise), window.across.input * window.channels};
    int workers = parallel_workers(window.images * down->output, job.row_size);
    job.band_lines = band_lines(&window, job.row_size, workers);
    job.bands = divide_up(down->output, job.band_lines);
    int64_t rows = MIN(down->input, (job.band_lines - 1) * down->stride + window_extent(down));
    job.held = NEW_ARRAY(scratch, HeldRows, workers);
    for (int i = 0; i < workers; i++)
        job.held[i] = (HeldRows){
            .elements = arena_buffer(scratch, (size_t)(rows * job.row_size), sizeof(float))};
    parallel_tasks(window.images * job.bands, workers, convolve_band, &job);
}
