// Depthwise convolution with the channels last. The pixels of a line that meet no padding at their
// sides have the same taps, and go to the kernel together.
#include "base/parallel.h"
#include "ops/fused/layer.h"

// The rows of the images that the next line adds to this one's.
static CacheLines rows_after(const Depthwise *job, int64_t line) {
    const WindowAxis *down = &job->window.down;
    int64_t size = job->window.across.input * job->window.channels;
    int64_t first = window_element(down, line % down->output, down->kernel - 1) + 1;
    if (first < 0 || first >= down->input || !job->fetches_ahead)
        return (CacheLines){0};
    return lines_of(job->x + (line / down->output * down->input + first) * size,
                    MIN(down->input - first, down->stride) * size);
}

static void convolve_pixels(const Depthwise *job, int64_t line, int64_t column, int64_t count) {
    const ImageWindow *window = &job->window;
    const float *weights = job->layer.call->in[LAYER_WEIGHTS]->data;
    int64_t channels = window->channels, at = (line * window->across.output + column) * channels;
    ImageTaps taps = image_taps(window, line, column);
    job->kernel->convolve(&(PixelRun){
        count, channels, taps.rows, taps.columns, .x = job->x + MAX(taps.first - job->x_first, 0),
        .pixel_step = count > 1 ? window->across.stride * channels : 0, .row_step = taps.row_step,
        .column_step = taps.column_step, .weights = weights + taps.first_tap * channels,
        .weights_row_step = window->across.kernel * channels, .y = job->layer.result + at,
        .finish = finish_from(job->layer.finish, at, 0),
        .upcoming = count > 1 ? rows_after(job, line) : (CacheLines){0}});
}

void depthwise_line(const Depthwise *job, int64_t line) {
    int64_t width = job->window.across.output, size = width * job->window.channels;
    for (int64_t column = 0, count; column < width; column += count) {
        count = column == job->inner.begin ? MAX(job->inner.end - column, 1) : 1;
        convolve_pixels(job, line, column, count);
    }
    if (job->layer.activation)
        layer_activate(job, job->layer.result + line * size, size);
}

Depthwise depthwise_of(const Layer *layer, ImageWindow window) {
    const WindowAxis *across = &window.across;
    return (Depthwise){*layer, window, best_strip_kernel(),
                       .inner = {window_positions_inside(across, 0).begin,
                                 window_positions_inside(across, across->kernel - 1).end}};
}

static void convolve_line(void *job, int worker, int64_t line) {
    (void)worker;
    depthwise_line(job, line);
}

static void convolve(const Layer *layer) {
    const Tensor *x = layer->call->in[LAYER_X];
    Depthwise job = depthwise_of(layer, conv_window(layer->call));
    job.x = x->data;
    job.fetches_ahead = tensor_count(x) >= CACHED_ELEMENTS;
    int64_t lines = job.window.images * job.window.down.output;
    parallel_tasks(lines, parallel_workers(lines, job.window.across.output * job.window.channels),
                   convolve_line, &job);
}

static void run_depthwise(const OpCall *call) {
    layer_run(call, conv_window(call).result, convolve);
}

const OpDef op_FusedDepthwiseConv = {"FusedDepthwiseConv", .traits = OP_TAKES_HALF,
                                     .shape = shape_conv_layer, .run = run_depthwise};
