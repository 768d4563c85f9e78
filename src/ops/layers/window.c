#include "ops/layers/window.h"

#include <inttypes.h>

// Products of two such numbers leave room for the sums around them.
static const int64_t MAX_SETTING = INT64_C(1) << 30, MAX_SIZE = INT64_C(1) << 32;

typedef enum { PAD_NOTSET, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } AutoPad;

static AutoPad auto_pad_of(const Node *node) {
    static const char *const choices[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    // Some exporters write the default as an empty string.
    if (!*attr_string(node, "auto_pad", ""))
        return PAD_NOTSET;
    return (AutoPad)attr_choice(node, "auto_pad", choices);
}

static bool pads_to_same(AutoPad mode) {
    return mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER;
}

static int64_t in_range(const char *what, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most)
        fail("%s must be between %" PRId64 " and %" PRId64 ", not %" PRId64, what, least, most,
             value);
    return value;
}

// Item `i` of an attribute that has `count` items, and whose default is also its least value.
static int64_t setting(const Node *node, const char *name, int count, int i, int64_t least) {
    Ints values = attr_ints(node, name);
    if (!values.count)
        return least;
    if (values.count != (size_t)count)
        fail("%s must have %d values, not %zu", name, count, values.count);
    return in_range(name, values.items[i], least, MAX_SETTING);
}

static Shape kernel_of(const Node *node, const Shape *given) {
    Ints attribute = attr_ints(node, "kernel_shape");
    Shape declared = shape_from(attribute.items, attribute.count);
    if (!given && !attribute.count)
        fail("the attribute kernel_shape is required");
    if (given && attribute.count && !shape_equal(given, &declared))
        fail("kernel_shape is %s, but the weight's kernel is %s", shape_text(&declared).chars,
             shape_text(given).chars);
    return given ? *given : declared;
}

// All but the output sizes and automatic padding.
static Window read_window(const Node *node, const Shape *input, const Shape *given_kernel) {
    Shape kernel = kernel_of(node, given_kernel);
    int rank = input->rank;
    if (kernel.rank != rank)
        fail("the kernel %s does not have the rank of the spatial dimensions %s",
             shape_text(&kernel).chars, shape_text(input).chars);

    bool has_pads = auto_pad_of(node) == PAD_NOTSET;
    Window window = {.rank = rank};
    for (int i = 0; i < rank; i++)
        window.axes[i] = (WindowAxis){
            .input = in_range("a spatial dimension", input->dims[i], 0, MAX_SIZE),
            .kernel = in_range("a kernel dimension", kernel.dims[i], 1, MAX_SETTING),
            .stride = setting(node, "strides", rank, i, 1),
            .dilation = setting(node, "dilations", rank, i, 1),
            .pad_begin = has_pads ? setting(node, "pads", 2 * rank, i, 0) : 0,
            .pad_end = has_pads ? setting(node, "pads", 2 * rank, rank + i, 0) : 0,
        };
    return window;
}

static void split_padding(WindowAxis *axis, int64_t total, AutoPad mode) {
    total = MAX(total, 0);
    axis->pad_begin = mode == PAD_SAME_UPPER ? total / 2 : total - total / 2;
    axis->pad_end = total - axis->pad_begin;
}

static int64_t count_positions(const WindowAxis *axis, bool rounds_up, bool is_pooling) {
    int64_t padded = axis->pad_begin + axis->input + axis->pad_end;
    int64_t room = padded - window_extent(axis) + (rounds_up ? axis->stride - 1 : 0);
    // ONNX's shape inference and onnxruntime divide towards zero, so one pooling window may
    // overhang by less than a stride.
    if (is_pooling && !rounds_up && axis->input > 0 && room < 0 && room > -axis->stride)
        return 1;
    if (room < 0 && axis->input > 0)
        fail("a window that spans %" PRId64 " elements does not fit in a padded size of %" PRId64,
             window_extent(axis), padded);
    if (room < 0)
        return 0;
    int64_t last = room / axis->stride;
    bool starts_in_padding = window_element(axis, last, 0) >= axis->input;
    return rounds_up && starts_in_padding ? last : last + 1;
}

Shape spatial_shape(const Shape *shape) {
    if (shape->rank < 3)
        fail("expected a shape of at least 3 dimensions, not %s", shape_text(shape).chars);
    return shape_from(shape->dims + 2, (size_t)shape->rank - 2);
}

Window window_of(const Node *node, Shape input, const Shape *kernel) {
    Window window = read_window(node, &input, kernel);
    AutoPad mode = auto_pad_of(node);
    for (int i = 0; i < window.rank; i++) {
        WindowAxis *axis = &window.axes[i];
        if (pads_to_same(mode)) {
            axis->output = (axis->input + axis->stride - 1) / axis->stride;
            int64_t reach = (axis->output - 1) * axis->stride + window_extent(axis);
            split_padding(axis, reach - axis->input, mode);
        } else {
            axis->output = count_positions(axis, attr_int(node, "ceil_mode", 0) != 0, !kernel);
        }
    }
    return window;
}

Window window_transposed_of(const Node *node, Shape input, const Shape *kernel) {
    Window window = read_window(node, &input, kernel);
    AutoPad mode = auto_pad_of(node);
    // Some exporters put the batch and the channels first.
    Ints sizes = attr_ints(node, "output_shape");
    if (sizes.count == (size_t)window.rank + 2)
        sizes = (Ints){sizes.items + 2, sizes.count - 2};
    if (sizes.count && sizes.count != (size_t)window.rank)
        fail("output_shape must have %d values, not %zu", window.rank, sizes.count);

    for (int i = 0; i < window.rank; i++) {
        WindowAxis *axis = &window.axes[i];
        int64_t reach = (axis->input - 1) * axis->stride + window_extent(axis);
        int64_t unpadded = reach + setting(node, "output_padding", window.rank, i, 0);
        if (sizes.count || pads_to_same(mode)) {
            axis->output = sizes.count ? sizes.items[i] : axis->input * axis->stride;
            in_range("an output size", axis->output, 0, MAX_SIZE);
            split_padding(axis, unpadded - axis->output, mode);
        } else {
            axis->output = unpadded - axis->pad_begin - axis->pad_end;
            in_range("an output size", axis->output, 0, MAX_SIZE);
        }
        axis->pad_end = reach - axis->pad_begin - axis->output;
    }
    return window;
}

Shape with_channels_first(Shape shape) {
    for (int axis = shape.rank - 1; axis > 1; axis--) {
        int64_t channels = shape.dims[axis];
        shape.dims[axis] = shape.dims[axis - 1];
        shape.dims[axis - 1] = channels;
    }
    return shape;
}

bool is_window_attribute(const char *name) {
    static const char *const NAMES[] = {"auto_pad",     "ceil_mode",    "dilations",
                                        "group",        "kernel_shape", "output_padding",
                                        "output_shape", "pads",         "strides"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (same(name, NAMES[i]))
            return true;
    return false;
}

Shape window_output_shape(const Window *window, int64_t batch, int64_t channels) {
    Shape shape = SHAPE(batch, channels);
    for (int i = 0; i < window->rank; i++)
        shape_push(&shape, window->axes[i].output);
    return shape;
}

// A window's count is the product of its counts along the axes.
const double *window_shares(Arena *arena, const Window *window, bool counts_padding) {
    Shape positions = window_output_shape(window, 1, 1);
    double *table = arena_buffer(arena, (size_t)MAX(shape_count(&positions), 1), sizeof *table);
    table[0] = 1;
    int64_t inner = 1;
    for (int i = window->rank - 1; i >= 0 && shape_count(&positions) > 0; i--) {
        WindowAxis axis = window->axes[i];
        if (counts_padding) {
            axis.input += axis.pad_begin + axis.pad_end;
            axis.pad_begin = 0;
        }
        for (int64_t position = axis.output - 1; position >= 0; position--) {
            WindowRange taps = window_taps_inside(&axis, position);
            for (int64_t j = 0; j < inner; j++)
                table[position * inner + j] = table[j] / (double)MAX(taps.end - taps.begin, 1);
        }
        inner *= axis.output;
    }
    return table;
}

// Each axis in turn multiplies the taps and the positions that the table has so far.
WindowTable window_table(Arena *arena, const Window *window) {
    static const int64_t ORIGIN = 0;
    WindowTable table = {1, 1, 1, &ORIGIN};
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
        WindowTable outer = table;
        table.elements *= axis->input;
        table.positions *= axis->output;
        table.taps = dims_count((int64_t[]){outer.taps, axis->kernel}, 2);
        int64_t *entry =
            arena_buffer(arena, (size_t)table.taps, (size_t)table.positions * sizeof *entry);
        table.entries = entry;
        for (int64_t tap = 0; tap < table.taps; tap++)
            for (int64_t line = 0; line < outer.positions; line++) {
                int64_t start = outer.entries[tap / axis->kernel * outer.positions + line];
                for (int64_t position = 0; position < axis->output; position++) {
                    int64_t element = window_element(axis, position, tap % axis->kernel);
                    bool is_inside = start >= 0 && element >= 0 && element < axis->input;
                    *entry++ = is_inside ? start * axis->input + element : -1;
                }
            }
    }
    return table;
}
