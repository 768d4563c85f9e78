// A convolution with the channels last is a matrix product whose rows are the patches under the
// window. They are gathered a block at a time, and a window of one element needs no gathering.
#include "base/vectorize.h"
#include "runtime/cpu/layer.h"

// Null stands for padding. Runs are often too short to be worth a call of memcpy().
INLINED void copy_run(float *to, const float *from, int64_t count) {
    enum { STEP = 8 };
    static const float ZEROS[STEP];
    if (count < STEP) {
        for (int64_t i = 0; i < count; i++)
            to[i] = from ? from[i] : 0;
        return;
    }
    for (int64_t i = 0; i < count - STEP; i += STEP)
        memcpy(to + i, from ? from + i : ZEROS, sizeof ZEROS);
    memcpy(to + count - STEP, from ? from + count - STEP : ZEROS, sizeof ZEROS);
}

// A place in a patch, or the place of a patch.
typedef struct {
    int64_t outer, middle, inner;
} Place;

static Place place_of(int64_t index, int64_t middles, int64_t inners) {
    return (Place){index / inners / middles, index / inners % middles, index % inners};
}

static inline Place place_after(Place place, int64_t middles, int64_t inners) {
    if (++place.inner < inners)
        return place;
    return place.middle + 1 < middles ? (Place){place.outer, place.middle + 1}
                                      : (Place){place.outer + 1};
}

// `patch` is an image, a row and a column of the result, and `tap` a row, a column and a channel.
INLINED void read_patch(const Layer *layer, Place patch, Place tap, float *to, int64_t count) {
    const WindowAxis *down = &layer->window.down, *across = &layer->window.across;
    int64_t channels = layer->window.channels;
    while (count > 0) {
        int64_t y = window_element(down, patch.middle, tap.outer);
        int64_t x = window_element(across, patch.inner, tap.middle);
        bool is_inside = y >= 0 && y < down->input && x >= 0 && x < across->input;
        // Neighbouring taps lie together.
        int64_t taps = is_inside && across->dilation == 1
                           ? MIN(across->kernel - tap.middle, across->input - x)
                           : 1;
        int64_t run = MIN(taps * channels - tap.inner, count);
        copy_run(to,
                 is_inside
                     ? layer->x + ((patch.outer * down->input + y) * across->input + x) * channels +
                           tap.inner
                     : NULL,
                 run);
        to += run;
        count -= run;
        tap = tap.middle + taps < across->kernel ? (Place){tap.outer, tap.middle + taps}
                                                 : (Place){tap.outer + 1};
    }
}

// Elements of a patch that lie together in the images, counted from its first.
typedef struct {
    int64_t offset, count;
} Run;

enum { MOST_RUNS = 32 };

// Those of a part of any patch that meets no padding. Returns how many they are, or 0 for too many.
static int list_runs(const ImageWindow *window, Place tap, int64_t count, Run *runs) {
    const WindowAxis *down = &window->down, *across = &window->across;
    int listed = 0;
    for (; count > 0 && listed < MOST_RUNS; count -= runs[listed++].count) {
        int64_t taps = across->dilation == 1 ? across->kernel - tap.middle : 1;
        int64_t pixel = tap.outer * down->dilation * across->input + tap.middle * across->dilation;
        runs[listed] = (Run){pixel * window->channels + tap.inner,
                             MIN(taps * window->channels - tap.inner, count)};
        tap = tap.middle + taps < across->kernel ? (Place){tap.outer, tap.middle + taps}
                                                 : (Place){tap.outer + 1};
    }
    return count > 0 ? 0 : listed;
}

VECTORIZED static void read_patches(const void *context, MatrixBlock block, float *to,
                                    int64_t to_stride) {
    const Layer layer = *(const Layer *)context; // a copy, which no store can alias
    const WindowAxis *down = &layer.window.down, *across = &layer.window.across;
    int64_t last_y = down->input - window_extent(down),
            last_x = across->input - window_extent(across);
    Place patch = place_of(block.row, down->output, across->output);
    Place tap = place_of(block.column, across->kernel, layer.window.channels);
    Run runs[MOST_RUNS];
    int count = MIN(last_y, last_x) >= 0 ? list_runs(&layer.window, tap, block.columns, runs) : 0;
    for (int64_t i = 0; i < block.rows;
         i++, patch = place_after(patch, down->output, across->output)) {
        int64_t y = window_element(down, patch.middle, 0),
                x = window_element(across, patch.inner, 0);
        float *row = to + i * to_stride;
        if (count == 0 || y < 0 || y > last_y || x < 0 || x > last_x) {
            read_patch(&layer, patch, tap, row, block.columns);
            continue;
        }
        const float *first =
            layer.x + ((patch.outer * down->input + y) * across->input + x) * layer.window.channels;
        for (int k = 0; k < count; row += runs[k++].count)
            copy_run(row, first + runs[k].offset, runs[k].count);
    }
}

static bool takes_each_element(const WindowAxis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

BlockedProduct layer_product(const Layer *layer, int64_t rows) {
    const ImageWindow *window = &layer->window;
    int64_t depth = window->down.kernel * window->across.kernel * window->channels;
    return (BlockedProduct){layer->kernel,
                            {DTYPE_F32, rows, layer->outputs, depth,
                             .b = {layer->weights->data, .dtype = layer->weights->dtype}},
                            .codes = layer->weights->description,
                            .b_is_packed = true,
                            .epilogue = &layer->epilogue,
                            .context = layer};
}

void convolve_by_patches(const Layer *layer) {
    const ImageWindow *window = &layer->window;
    BlockedProduct blocked =
        layer_product(layer, window->images * window->down.output * window->across.output);
    if (takes_each_element(&window->down) && takes_each_element(&window->across))
        blocked.product.a = matrix_by_rows(layer->x, window->channels);
    else
        blocked.read_a = read_patches;
    blocked_multiply(&blocked);
}
