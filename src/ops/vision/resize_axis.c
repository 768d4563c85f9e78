#include "ops/vision/resize_axis.h"

#include "ops/vision/sampling.h"

ResizeMethod resize_method(const Node *node) {
    static const char *const MODES[] = {"nearest", "linear", "cubic", NULL};
    static const char *const ROUNDINGS[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    static const char *const MAPPINGS[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",   "align_corners",
        "asymmetric", "tf_crop_and_resize",   "tf_half_pixel_for_nn", NULL};
    return (ResizeMethod){
        .mode = (ResizeMode)attr_choice(node, "mode", MODES),
        .mapping = (Mapping)attr_choice(node, "coordinate_transformation_mode", MAPPINGS),
        .rounding = (Rounding)attr_choice(node, "nearest_mode", ROUNDINGS),
        .antialias = attr_int(node, "antialias", 0),
        .excludes_outside = attr_int(node, "exclude_outside", 0),
        .cubic_slope = attr_float(node, "cubic_coeff_a", -0.75f),
    };
}

// In fp32 on purpose: the nearest mode then picks the same elements as onnxruntime.
static float source_of(Mapping mapping, const ResizeAxis *axis, int64_t i) {
    float x = (float)i, output = (float)axis->output, last = (float)(axis->input - 1);
    float centred = (x + 0.5f) / axis->scale - 0.5f;
    switch (mapping) {
    case MAP_HALF_PIXEL:
        break;
    case MAP_HALF_PIXEL_SYMMETRIC:
        return (float)axis->input / 2 * (1 - output / axis->exact_output) + centred;
    case MAP_PYTORCH_HALF_PIXEL:
        return axis->output > 1 ? centred : 0;
    case MAP_ALIGN_CORNERS: // by the whole size, as in PyTorch and onnxruntime
        return axis->output > 1 ? x * last / (output - 1) : 0;
    case MAP_ASYMMETRIC:
        return x / axis->scale;
    case MAP_CROP:
        if (axis->output == 1)
            return 0.5f * (axis->crop_start + axis->crop_end) * last;
        return axis->crop_start * last +
               x * (axis->crop_end - axis->crop_start) * last / (output - 1);
    case MAP_TF_HALF_PIXEL:
        return (x + 0.5f) / axis->scale;
    }
    return centred;
}

static int64_t nearest_element(Rounding rounding, double x) {
    const double tie = 1e-6; // the rounding of the scale must not decide an exact half
    return (int64_t)(rounding == ROUND_HALF_DOWN ? ceil(x - 0.5 - tie)
                     : rounding == ROUND_HALF_UP ? floor(x + 0.5 + tie)
                     : rounding == ROUND_DOWN    ? floor(x)
                                                 : ceil(x));
}

static int64_t within(const ResizeAxis *axis, int64_t element) {
    return MIN(MAX(element, 0), axis->input - 1);
}

// Antialiasing widens the kernel when the axis shrinks.
static double kernel_scale(const ResizeMethod *method, const ResizeAxis *axis) {
    return method->antialias ? MIN(axis->scale, 1) : 1;
}

static double kernel_radius(const ResizeMethod *method, const ResizeAxis *axis) {
    return (method->mode == RESIZE_CUBIC ? 2 : 1) / kernel_scale(method, axis);
}

// Weights that fall beyond an end go to the element at that end, unless they are excluded.
static void set_weights(Filter *filter, int64_t i, double x, const ResizeMethod *method,
                        const ResizeAxis *axis) {
    double scale = kernel_scale(method, axis), radius = kernel_radius(method, axis), total = 0;
    int64_t low = (int64_t)floor(x - radius) + 1, high = (int64_t)ceil(x + radius) - 1;
    int64_t first = within(axis, low), count = within(axis, high) - first + 1;
    double *weights = filter->weights + i * filter->width;
    for (int64_t tap = low; tap <= high; tap++) {
        if (method->excludes_outside && within(axis, tap) != tap && count > 1)
            continue;
        double distance = ((double)tap - x) * scale;
        double weight = method->mode == RESIZE_CUBIC ? cubic_weight(distance, method->cubic_slope)
                                                     : linear_weight(distance);
        weights[within(axis, tap) - first] += weight;
        total += weight;
    }
    for (int64_t tap = 0; tap < count; tap++)
        weights[tap] /= total;
    filter->firsts[i] = first;
    filter->counts[i] = count;
}

static bool keeps_axis(const ResizeMethod *method, const ResizeAxis *axis) {
    bool crops = method->mapping == MAP_CROP && (axis->crop_start != 0 || axis->crop_end != 1);
    return axis->scale == 1 && axis->output == axis->input && !crops;
}

Filter resize_filter(Arena *arena, const ResizeMethod *method, const ResizeAxis *axis) {
    if (keeps_axis(method, axis))
        return (Filter){.inside_end = axis->output, .is_identity = true};
    bool is_nearest = method->mode == RESIZE_NEAREST;
    Filter filter = {.width = is_nearest ? 1 : (int64_t)ceil(2 * kernel_radius(method, axis)) + 1,
                     .firsts = NEW_ARRAY(arena, int64_t, axis->output),
                     .counts = NEW_ARRAY(arena, int64_t, axis->output)};
    filter.weights =
        arena_array(arena, (size_t)axis->output, (size_t)filter.width * sizeof(double));

    for (int64_t i = 0; i < axis->output; i++) {
        float x = source_of(method->mapping, axis, i);
        filter.counts[i] = 1;
        if (method->mapping == MAP_CROP && !(x >= 0 && x <= (float)(axis->input - 1)))
            continue;
        if (filter.inside_end == 0)
            filter.inside_begin = i;
        filter.inside_end = i + 1;
        if (is_nearest)
            filter.firsts[i] = within(axis, nearest_element(method->rounding, x));
        else
            set_weights(&filter, i, x, method, axis);
    }
    return filter;
}
