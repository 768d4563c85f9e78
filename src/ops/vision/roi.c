// Pooling over regions of interest: each region is divided into bins, and a bin gives one output.
#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "ops/movement/arguments.h"
#include "ops/op.h"

enum { VERTICAL, HORIZONTAL };
enum { CORNER_VALUES = 4 }; // x1, y1, x2, y2

static void set_pooled_shape(const OpCall *call, int64_t roi_values, int64_t rows,
                             int64_t columns) {
    const Tensor *x = call->in[0], *rois = call->in[1];
    require_rank(x, "X", 4);
    require_rank(rois, "rois", 2);
    require_shape(rois, "rois", SHAPE(rois->shape.dims[0], roi_values));
    if (rows < 1 || columns < 1)
        fail("the pooled size must be positive, but is %" PRId64 " by %" PRId64, rows, columns);
    if (shape_span(&x->shape, 2, 4) == 0)
        fail("cannot pool an empty image of shape %s", shape_text(&x->shape).chars);
    call->out[0]->shape = SHAPE(rois->shape.dims[0], x->shape.dims[1], rows, columns);
}

static const float *image_plane(const Tensor *x, int64_t image, int64_t channel) {
    if (image < 0 || image >= x->shape.dims[0])
        fail("batch index %" PRId64 " is out of range for %" PRId64 " images", image,
             x->shape.dims[0]);
    int64_t plane = image * x->shape.dims[1] + channel;
    return (const float *)x->data + plane * shape_span(&x->shape, 2, 4);
}

typedef struct {
    float start, end;
} Span;

static Span scaled_span(const Node *node, const float *corners, int direction) {
    float scale = attr_float(node, "spatial_scale", 1);
    Span span = {corners[1 - direction] * scale, corners[3 - direction] * scale};
    if (!isfinite(span.end - span.start))
        fail("the region [%g, %g, %g, %g] is not finite when scaled by %g", corners[0], corners[1],
             corners[2], corners[3], scale);
    return span;
}

static void pool_regions(const OpCall *call, ParallelBody *body) {
    enum { WORK_PER_BIN = 16 };
    const Shape *shape = &call->out[0]->shape;
    parallel_for(shape_span(shape, 0, 2), grain_for(WORK_PER_BIN * shape_span(shape, 2, 4)), body,
                 (void *)call);
}

// A linear interpolation between two rows, or two columns.
typedef struct {
    int64_t offsets[2];
    float weights[2];
} Sample;

// The samples of a region's bins in one direction. Those outside the image are zero, and left out.
typedef struct {
    VEC(Sample) inside;
    size_t *bin_starts; // in `inside`, and the last bin's end
    int64_t per_bin;
} Samples;

static Sample sample_at(float position, int64_t size, int64_t stride) {
    position = MAX(position, 0);
    int64_t low = MIN((int64_t)position, size - 1), high = MIN(low + 1, size - 1);
    float fraction = high > low ? position - (float)low : 0;
    return (Sample){{low * stride, high * stride}, {1 - fraction, fraction}};
}

static int64_t samples_per_bin(const Node *node, float bin) {
    enum { MOST = 1 << 16 };
    int64_t ratio = attr_int(node, "sampling_ratio", 0);
    double count = ratio > 0 ? (double)ratio : MAX(ceilf(bin), 0);
    if (count > MOST)
        fail("a bin would take %g samples along one side, and the limit is %d", count, MOST);
    return (int64_t)count;
}

static Samples region_samples(Arena *arena, const OpCall *call, int64_t roi, int direction) {
    enum { HALF_PIXEL, OUTPUT_HALF_PIXEL };
    static const char *const MAPPINGS[] = {"half_pixel", "output_half_pixel", NULL};
    bool shifts = attr_choice(call->node, "coordinate_transformation_mode", MAPPINGS) == HALF_PIXEL;
    const int64_t *image = call->in[0]->shape.dims + 2;
    int64_t bins = call->out[0]->shape.dims[2 + direction], size = image[direction];
    int64_t stride = direction == VERTICAL ? image[HORIZONTAL] : 1;

    const float *corners = (const float *)call->in[1]->data + roi * CORNER_VALUES;
    Span span = scaled_span(call->node, corners, direction);
    if (shifts)
        span = (Span){span.start - 0.5f, span.end - 0.5f};
    float length = span.end - span.start, bin = (shifts ? length : MAX(length, 1)) / (float)bins;

    Samples samples = {.bin_starts = NEW_ARRAY(arena, size_t, bins + 1),
                       .per_bin = samples_per_bin(call->node, bin)};
    for (int64_t i = 0; i < bins; i++) {
        for (int64_t j = 0; j < samples.per_bin; j++) {
            float position =
                span.start + (float)i * bin + ((float)j + 0.5f) * bin / (float)samples.per_bin;
            if (position >= -1 && position <= (float)size)
                PUSH(arena, samples.inside, sample_at(position, size, stride));
        }
        samples.bin_starts[i + 1] = samples.inside.count;
    }
    return samples;
}

// ONNX's maximum is over the four weighted terms of each sample, not over the samples.
static inline float align_bin(bool takes_maximum, const float *plane, const Samples *rows,
                              int64_t row, const Samples *columns, int64_t column) {
    int64_t count = rows->per_bin * columns->per_bin, inside = 0;
    double sum = 0;
    float maximum = -INFINITY;
    for (size_t i = rows->bin_starts[row]; i < rows->bin_starts[row + 1]; i++) {
        for (size_t j = columns->bin_starts[column]; j < columns->bin_starts[column + 1]; j++) {
            const Sample *y = &rows->inside.items[i], *x = &columns->inside.items[j];
            float value = 0;
            for (int corner = 0; corner < 4; corner++) {
                float term = y->weights[corner / 2] * x->weights[corner % 2] *
                             plane[y->offsets[corner / 2] + x->offsets[corner % 2]];
                value += term;
                maximum = MAX(maximum, term);
            }
            sum += value;
            inside++;
        }
    }
    if (inside == 0)
        return 0;
    if (takes_maximum)
        return inside < count ? MAX(maximum, 0) : maximum;
    return (float)(sum / (double)count);
}

static void roi_align_planes(void *context, int64_t begin, int64_t end) {
    enum { AVERAGE, MAXIMUM };
    static const char *const MODES[] = {"avg", "max", NULL};
    const OpCall *call = context;
    const int64_t *dims = call->out[0]->shape.dims;
    bool takes_maximum = attr_choice(call->node, "mode", MODES) == MAXIMUM;
    float *y = (float *)call->out[0]->data + begin * dims[2] * dims[3];
    for (int64_t roi = begin / dims[1], at = begin; at < end; roi++) {
        Arena *arena = scratch_arena();
        Samples rows = region_samples(arena, call, roi, VERTICAL);
        Samples columns = region_samples(arena, call, roi, HORIZONTAL);
        int64_t image = tensor_int(call->in[2], roi);
        for (; at < MIN(end, (roi + 1) * dims[1]); at++) {
            const float *plane = image_plane(call->in[0], image, at - roi * dims[1]);
            for (int64_t row = 0; row < dims[2]; row++)
                for (int64_t column = 0; column < dims[3]; column++)
                    *y++ = takes_maximum ? align_bin(true, plane, &rows, row, &columns, column)
                                         : align_bin(false, plane, &rows, row, &columns, column);
        }
        arena_free(arena);
    }
}

static void roi_align_shape(const OpCall *call) {
    set_pooled_shape(call, CORNER_VALUES, attr_int(call->node, "output_height", 1),
                     attr_int(call->node, "output_width", 1));
    require_shape(call->in[2], "batch_indices", SHAPE(call->in[1]->shape.dims[0]));
}

static void roi_align_run(const OpCall *call) {
    pool_regions(call, roi_align_planes);
}

const OpDef op_RoiAlign = {"RoiAlign",
                           .precision = CLASS_DENY,
                           .exact_inputs = INPUT(1),
                           .shape = roi_align_shape,
                           .run = roi_align_run,
                           .types = ONLY(DTYPE_F32) | ONLY(DTYPE_I64),
                           .fixed_inputs = INPUT(1)};

// The pixels of a bin in one direction, which end at the image's edges.
typedef struct {
    int64_t begin, end;
} Pixels;

static const Pixels *region_pixels(Arena *arena, const OpCall *call, const float *corners,
                                   int direction) {
    int64_t bins = call->out[0]->shape.dims[2 + direction];
    double size = (double)call->in[0]->shape.dims[2 + direction];
    Span span = scaled_span(call->node, corners, direction);
    float start = roundf(span.start), bin = fmaxf(roundf(span.end) - start + 1, 1) / (float)bins;
    Pixels *pixels = NEW_ARRAY(arena, Pixels, bins);
    for (int64_t i = 0; i < bins; i++) {
        double begin = start + floorf((float)i * bin), end = start + ceilf((float)(i + 1) * bin);
        pixels[i] =
            (Pixels){(int64_t)fmin(fmax(begin, 0), size), (int64_t)fmin(fmax(end, 0), size)};
    }
    return pixels;
}

static float bin_maximum(const float *plane, int64_t width, Pixels rows, Pixels columns) {
    float maximum = rows.begin < rows.end && columns.begin < columns.end ? -INFINITY : 0;
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t column = columns.begin; column < columns.end; column++)
            maximum = MAX(plane[row * width + column], maximum);
    return maximum;
}

static void max_roi_pool_planes(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const int64_t *dims = call->out[0]->shape.dims;
    int64_t width = call->in[0]->shape.dims[3];
    float *y = (float *)call->out[0]->data + begin * dims[2] * dims[3];
    for (int64_t roi = begin / dims[1], at = begin; at < end; roi++) {
        int64_t first = roi * (1 + CORNER_VALUES), image = tensor_int(call->in[1], first);
        const float *corners = (const float *)call->in[1]->data + first + 1;
        Arena *arena = scratch_arena();
        const Pixels *rows = region_pixels(arena, call, corners, VERTICAL);
        const Pixels *columns = region_pixels(arena, call, corners, HORIZONTAL);
        for (; at < MIN(end, (roi + 1) * dims[1]); at++) {
            const float *plane = image_plane(call->in[0], image, at - roi * dims[1]);
            for (int64_t row = 0; row < dims[2]; row++)
                for (int64_t column = 0; column < dims[3]; column++)
                    *y++ = bin_maximum(plane, width, rows[row], columns[column]);
        }
        arena_free(arena);
    }
}

static void max_roi_pool_shape(const OpCall *call) {
    Ints pooled = attr_ints(call->node, "pooled_shape");
    if (pooled.count != 2)
        fail("'pooled_shape' must have 2 values, but has %zu", pooled.count);
    set_pooled_shape(call, 1 + CORNER_VALUES, pooled.items[0], pooled.items[1]);
}

static void max_roi_pool_run(const OpCall *call) {
    pool_regions(call, max_roi_pool_planes);
}

const OpDef op_MaxRoiPool = {"MaxRoiPool",
                             .precision = CLASS_DENY,
                             .exact_inputs = INPUT(1),
                             .shape = max_roi_pool_shape,
                             .run = max_roi_pool_run,
                             .types = ONLY(DTYPE_F32),
                             .fixed_inputs = INPUT(1)};
