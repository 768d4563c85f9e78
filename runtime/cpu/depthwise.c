// Depthwise convolution with the channels last. The pixels of a line that meet no padding at their
// sides have the same taps, and go to the kernel together.
#include "base/parallel.h"
#include "runtime/cpu/layer.h"

// The rows of the images that the next line adds to this one's.
static CacheLines rows_after(const Depthwise *conv, int64_t line) {
    const WindowAxis *down = &conv->layer.window.down;
    int64_t size = conv->layer.window.across.input * conv->layer.window.channels;
    int64_t first = window_element(down, line % down->output, down->kernel - 1) + 1;
    if (first < 0 || first >= down->input || !conv->fetches_ahead)
        return (CacheLines){0};
    return lines_of(conv->layer.x + (line / down->output * down->input + first) * size,
                    MIN(down->input - first, down->stride) * size);
}

static void convolve_pixels(const Depthwise *conv, int64_t line, int64_t column, int64_t count) {
    const ImageWindow *window = &conv->layer.window;
    const float *weights = conv->layer.weights->data;
    int64_t channels = window->channels, at = (line * window->across.output + column) * channels;
    ImageTaps taps = image_taps(window, line, column);
    conv->layer.kernel->convolve(&(PixelRun){
        count, channels, taps.rows, taps.columns,
        .x = conv->layer.x + MAX(taps.first - conv->x_first, 0),
        .pixel_step = count > 1 ? window->across.stride * channels : 0, .row_step = taps.row_step,
        .column_step = taps.column_step, .weights = weights + taps.first_tap * channels,
        .weights_row_step = window->across.kernel * channels,
        .y = (float *)conv->layer.epilogue.result.data + at,
        .finish = finish_from(finish_of(&conv->layer.epilogue), at, 0),
        .upcoming = count > 1 ? rows_after(conv, line) : (CacheLines){0}});
}

void depthwise_line(const Depthwise *conv, int64_t line) {
    int64_t width = conv->layer.window.across.output, size = width * conv->layer.window.channels;
    for (int64_t column = 0, count; column < width; column += count) {
        count = column == conv->inner.begin ? MAX(conv->inner.end - column, 1) : 1;
        convolve_pixels(conv, line, column, count);
    }
    const Epilogue *epilogue = &conv->layer.epilogue;
    epilogue_activate(epilogue, (float *)epilogue->result.data + line * size, size);
}

Depthwise depthwise_of(const Layer *layer) {
    const WindowAxis *across = &layer->window.across;
    return (Depthwise){*layer,
                       {window_positions_inside(across, 0).begin,
                        window_positions_inside(across, across->kernel - 1).end}};
}

static void convolve_line(void *conv, int worker, int64_t line) {
    (void)worker;
    depthwise_line(conv, line);
}

void convolve_depthwise(const Layer *layer) {
    const ImageWindow *window = &layer->window;
    Depthwise conv = depthwise_of(layer);
    conv.fetches_ahead =
        window->images * window->down.input * window->across.input * window->channels >=
        CACHED_ELEMENTS;
    int64_t lines = window->images * window->down.output;
    parallel_tasks(lines, parallel_workers(lines, window->across.output * window->channels),
                   convolve_line, &conv);
}
