// A convolution with the channels last is a matrix product whose rows are the patches under the
// window. They are gathered a block at a time, and a window of one element needs no gathering.
#include "ops/linear/conv.h"

#include "base/vectorize.h"
#include "ops/fused/layer.h"

static Shape with_channels_first(Shape shape) {
    for (int axis = shape.rank - 1; axis > 1; axis--) {
        int64_t channels = shape.dims[axis];
        shape.dims[axis] = shape.dims[axis - 1];
        shape.dims[axis - 1] = channels;
    }
    return shape;
}

static ImageWindow image_window(const Window *window, const Shape *x, int64_t outputs) {
    WindowAxis single = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
    ImageWindow image = {x->dims[0], x->dims[1], window->rank == 2 ? window->axes[0] : single,
                         window->axes[window->rank - 1], SHAPE(x->dims[0])};
    for (int i = 0; i < window->rank; i++)
        shape_push(&image.result, window->axes[i].output);
    shape_push(&image.result, outputs);
    return image;
}

// It is judged as the Conv that it was, so that errors speak of the model's shapes.
ImageWindow conv_window(const OpCall *call) {
    Tensor x = {.shape = with_channels_first(call->in[LAYER_X]->shape)};
    Tensor weights = {.shape = layer_weight_dims(call->node)};
    const Tensor *in[OP_PORTS] = {&x, &weights};
    Convolution conv = convolution_of(&(OpCall){call->node, in});
    return image_window(&conv.window, &x.shape, conv.groups * conv.outputs);
}

ImageWindow pool_window(const OpCall *call) {
    Shape x = with_channels_first(call->in[0]->shape);
    Window window = window_of(call->node, spatial_shape(&x), NULL);
    return image_window(&window, &x, x.dims[1]);
}

// Most pixels meet no padding, and are spared the divisions.
static WindowRange taps_inside(const WindowAxis *axis, int64_t position) {
    int64_t first = window_element(axis, position, 0);
    bool is_whole = first >= 0 && first + window_extent(axis) <= axis->input;
    return is_whole ? (WindowRange){0, axis->kernel} : window_taps_inside(axis, position);
}

ImageTaps image_taps(const ImageWindow *window, int64_t line, int64_t column) {
    const WindowAxis *down = &window->down, *across = &window->across;
    int64_t image = line / down->output, row = line % down->output, channels = window->channels;
    WindowRange rows = taps_inside(down, row), columns = taps_inside(across, column);
    ImageTaps taps = {rows.end - rows.begin, columns.end - columns.begin};
    if (taps.rows == 0 || taps.columns == 0)
        return taps;
    int64_t y = image * down->input + window_element(down, row, rows.begin);
    taps.first_tap = rows.begin * across->kernel + columns.begin;
    taps.first = (y * across->input + window_element(across, column, columns.begin)) * channels;
    taps.row_step = taps.rows > 1 ? down->dilation * across->input * channels : 0;
    taps.column_step = taps.columns > 1 ? across->dilation * channels : 0;
    return taps;
}

typedef struct {
    Layer layer;
    ImageWindow window;
    const float *x;
} Patches;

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
INLINED void read_patch(const Patches *patches, Place patch, Place tap, float *to, int64_t count) {
    const WindowAxis *down = &patches->window.down, *across = &patches->window.across;
    int64_t channels = patches->window.channels;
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
                 is_inside ? patches->x +
                                 ((patch.outer * down->input + y) * across->input + x) * channels +
                                 tap.inner
                           : NULL,
                 run);
        to += run;
        count -= run;
        tap = tap.middle + taps < across->kernel ? (Place){tap.outer, tap.middle + taps}
                                                 : (Place){tap.outer + 1};
    }
}

VECTORIZED static void read_patches(const void *context, Block block, float *to,
                                    int64_t to_stride) {
    const Patches patches = *(const Patches *)context; // a copy, which no store can alias
    int64_t height = patches.window.down.output, width = patches.window.across.output;
    Place patch = place_of(block.row, height, width);
    Place tap = place_of(block.column, patches.window.across.kernel, patches.window.channels);
    for (int64_t i = 0; i < block.rows; i++, patch = place_after(patch, height, width))
        read_patch(&patches, patch, tap, to + i * to_stride, block.columns);
}

static bool takes_each_element(const WindowAxis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

static void convolve(const Layer *layer) {
    Patches patches = {*layer, conv_window(layer->call), layer->call->in[LAYER_X]->data};
    const ImageWindow *window = &patches.window;
    if (convolve_by_winograd(layer, window))
        return;
    int last = window->result.rank - 1;
    int64_t depth = window->down.kernel * window->across.kernel * window->channels;
    BlockedProduct blocked = layer_product(&patches.layer, shape_span(&window->result, 0, last),
                                           window->result.dims[last], depth);
    if (takes_each_element(&window->down) && takes_each_element(&window->across))
        blocked.product.a = matrix_by_rows(patches.x, depth);
    else
        blocked.read_a = read_patches;
    blocked_multiply(&blocked);
}

void shape_conv_layer(const OpCall *call) {
    layer_set_shape(call, conv_window(call).result);
}

static void run_conv(const OpCall *call) {
    layer_run(call, conv_window(call).result, convolve);
}

const OpDef op_FusedConv = {"FusedConv", .traits = OP_TAKES_HALF, .shape = shape_conv_layer,
                            .run = run_conv};
