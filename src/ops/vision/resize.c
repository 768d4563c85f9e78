// Resize is separable, so it runs as one pass for each axis that changes. The axes before the first
// of those divide the tensor into planes, which go through all the passes while they are in cache.
#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/movement/arguments.h"
#include "ops/movement/indexing.h"
#include "ops/movement/strided.h"
#include "ops/op.h"
#include "ops/vision/resize_axis.h"

enum { INPUT_ROI = 1, INPUT_SCALES, INPUT_SIZES };

// Exporters pass empty tensors for inputs that they mean to omit.
static const Tensor *given_input(const OpCall *call, int i) {
    return call->in[i] && tensor_count(call->in[i]) > 0 ? call->in[i] : NULL;
}

static int64_t whole_size(double size) {
    if (size >= 0x1p62)
        fail("a resized dimension of %g is too large", size);
    return (int64_t)size;
}

static void apply_scales(ResizeAxis *axes, const AxisList *listed, const Tensor *scales) {
    require_count(scales, "scales", listed->count);
    for (int i = 0; i < listed->count; i++) {
        ResizeAxis *axis = &axes[listed->items[i]];
        axis->scale = (float)tensor_real(scales, i);
        if (!(axis->scale > 0 && isfinite(axis->scale)))
            fail("a scale must be positive and finite, but is %g", axis->scale);
        axis->exact_output = axis->scale * (float)axis->input;
        axis->output = axis->scale == 1 ? axis->input : whole_size(axis->exact_output);
    }
}

static void apply_sizes(ResizeAxis *axes, const AxisList *listed, const OpCall *call) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const char *const POLICIES[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = attr_choice(call->node, "keep_aspect_ratio_policy", POLICIES);
    require_count(call->in[INPUT_SIZES], "sizes", listed->count);
    Shape sizes = sizes_from_input(call->in[INPUT_SIZES], "sizes");

    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < listed->count; i++) {
        ResizeAxis *axis = &axes[listed->items[i]];
        axis->output = sizes.dims[i];
        if (axis->input == 0 && axis->output > 0)
            fail("cannot resize empty axis %d to size %" PRId64, listed->items[i], axis->output);
        axis->scale = axis->input > 0 ? (float)axis->output / (float)axis->input : 1;
        common = policy == NOT_LARGER ? MIN(common, axis->scale) : MAX(common, axis->scale);
    }
    for (int i = 0; i < listed->count; i++) {
        ResizeAxis *axis = &axes[listed->items[i]];
        axis->exact_output = (float)axis->output;
        if (policy != STRETCH) {
            axis->scale = common;
            axis->output = whole_size(roundf(common * (float)axis->input));
            axis->exact_output = common * (float)axis->input;
        }
    }
}

static void apply_crop(ResizeAxis *axes, const AxisList *listed, const Tensor *roi) {
    require_count(roi, "roi", 2 * (int64_t)listed->count);
    for (int i = 0; i < listed->count; i++) {
        axes[listed->items[i]].crop_start = (float)tensor_real(roi, i);
        axes[listed->items[i]].crop_end = (float)tensor_real(roi, listed->count + i);
    }
}

void resize_axes(const OpCall *call, ResizeAxis *axes) {
    const Shape *shape = &call->in[0]->shape;
    for (int i = 0; i < shape->rank; i++)
        axes[i] = (ResizeAxis){shape->dims[i], shape->dims[i], .scale = 1,
                               .exact_output = (float)shape->dims[i], .crop_end = 1};
    AxisList listed = axis_list_from_attribute(call->node, "axes", shape->rank);
    const Tensor *scales = given_input(call, INPUT_SCALES), *roi = given_input(call, INPUT_ROI);
    if (!scales == !given_input(call, INPUT_SIZES))
        fail("exactly one of 'scales' and 'sizes' must be given");
    if (scales)
        apply_scales(axes, &listed, scales);
    else
        apply_sizes(axes, &listed, call);
    if (roi && resize_method(call->node).mapping == MAP_CROP)
        apply_crop(axes, &listed, roi);
}

static void resize_shape(const OpCall *call) {
    ResizeAxis axes[MAX_RANK];
    resize_axes(call, axes);
    shape_like_input(call);
    for (int i = 0; i < call->in[0]->shape.rank; i++)
        call->out[0]->shape.dims[i] = axes[i].output;
}

// One pass, from [lines, input, inner] to [lines, output, inner].
typedef struct {
    void *to;
    const void *from;
    const Filter *filter;
    int64_t input, output, inner;
} Pass;

// Along the last axis each output is a short sum; along another it is a blend of whole rows.
#define DEFINE_FILTERING(name, T)                                                                  \
    VECTORIZED static void name(void *context, int64_t begin, int64_t end) {                       \
        const Pass pass = *(const Pass *)context;                                                  \
        const Filter filter = *pass.filter;                                                        \
        const T *line = (const T *)pass.from + begin / pass.output * pass.input * pass.inner;      \
        for (int64_t at = begin, i = begin % pass.output; at < end; at++) {                        \
            T *restrict to = (T *)pass.to + at * pass.inner;                                       \
            const T *from = line + filter.firsts[i] * pass.inner;                                  \
            const double *weights = filter.weights + i * filter.width;                             \
            if (pass.inner == 1) {                                                                 \
                double sum = weights[0] * from[0];                                                 \
                for (int64_t tap = 1; tap < filter.counts[i]; tap++)                               \
                    sum += weights[tap] * from[tap];                                               \
                *to = (T)sum;                                                                      \
            } else {                                                                               \
                for (int64_t j = 0; j < pass.inner; j++)                                           \
                    to[j] = (T)weights[0] * from[j];                                               \
                for (int64_t tap = 1; tap < filter.counts[i]; tap++)                               \
                    for (int64_t j = 0; j < pass.inner; j++)                                       \
                        to[j] += (T)weights[tap] * from[tap * pass.inner + j];                     \
            }                                                                                      \
            if (++i == pass.output) {                                                              \
                i = 0;                                                                             \
                line += pass.input * pass.inner;                                                   \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_FILTERING(filter_f32, float)
DEFINE_FILTERING(filter_f64, double)

typedef struct {
    const Tensor *x, *y;
    ResizeMode mode;
    DType working_type;
    Filter filters[MAX_RANK];
    AxisList order; // of the passes
    int first_axis; // of a plane
    int64_t input_plane, output_plane;
    Arena *scratch; // the call's, whose large blocks are recycled, if one thread takes all planes
} Resize;

static void resize_along(const Resize *job, int axis, Tensor *planes, void *to) {
    const Filter *filter = &job->filters[axis];
    Shape *shape = &planes->shape;
    Pass pass = {to,
                 planes->data,
                 filter,
                 shape->dims[axis],
                 job->y->shape.dims[axis],
                 shape_span(shape, axis + 1, shape->rank)};
    if (job->mode == RESIZE_NEAREST)
        take_along_axis(to, planes, axis, filter->firsts, pass.output);
    else
        parallel_for(shape_span(shape, 0, axis) * pass.output,
                     grain_for(pass.inner * filter->width),
                     planes->dtype == DTYPE_F32 ? filter_f32 : filter_f64, &pass);
    planes->data = to;
    shape->dims[axis] = pass.output;
}

static void store_converted(const Tensor *y, int64_t first, const Tensor *planes) {
    int64_t count = tensor_count(planes);
    if (!dtype_in(y->dtype, FLOATS)) {
        double *values = planes->data;
        for (int64_t i = 0; i < count; i++)
            values[i] = rint(values[i]);
    }
    convert_elements(y->dtype, element_at(y, first), planes->dtype, planes->data, count);
}

// The passes take turns writing to the two buffers.
static void resize_batch(const Resize *job, int64_t first, int64_t count, void *const buffers[2]) {
    Tensor planes = {.dtype = job->working_type,
                     .shape = job->x->shape,
                     .data = element_at(job->x, first * job->input_plane)};
    for (int axis = 0; axis < job->first_axis; axis++)
        planes.shape.dims[axis] = axis == 0 ? count : 1;
    bool converts = job->working_type != job->x->dtype;
    if (converts) {
        convert_elements(planes.dtype, buffers[1], job->x->dtype, planes.data,
                         tensor_count(&planes));
        planes.data = buffers[1];
    }
    for (int i = 0; i < job->order.count; i++) {
        bool is_final = i == job->order.count - 1 && !converts;
        resize_along(job, job->order.items[i], &planes,
                     is_final ? element_at(job->y, first * job->output_plane) : buffers[i % 2]);
    }
    if (converts)
        store_converted(job->y, first * job->output_plane, &planes);
}

static void resize_planes(void *context, int64_t begin, int64_t end) {
    const Resize *job = context;
    int64_t largest = MAX(job->input_plane, job->output_plane);
    int64_t batch = MIN(grain_for(largest), end - begin);
    Arena *arena = job->scratch ? arena_nested(job->scratch) : scratch_arena();
    void *buffers[2];
    for (int i = 0; i < 2; i++)
        buffers[i] = arena_buffer(arena, (size_t)(batch * largest), dtype_size(job->working_type));
    for (int64_t first = begin; first < end; first += batch)
        resize_batch(job, first, MIN(batch, end - first), buffers);
    arena_free(arena);
}

// Shrinking first keeps every intermediate within the input's or the output's size. The last axis,
// whose pass is the slowest, comes when the data is smallest.
static AxisList pass_order(const Resize *job) {
    const int64_t *input = job->x->shape.dims, *output = job->y->shape.dims;
    AxisList order = {0};
    for (int axis = 0; axis < job->x->shape.rank; axis++)
        if (!job->filters[axis].is_identity && output[axis] < input[axis])
            order.items[order.count++] = axis;
    for (int axis = job->x->shape.rank - 1; axis >= 0; axis--)
        if (!job->filters[axis].is_identity && output[axis] >= input[axis])
            order.items[order.count++] = axis;
    return order;
}

static void fill_outside(const Tensor *y, int axis, int64_t begin, int64_t end, float value) {
    uint64_t element;
    convert_elements(y->dtype, &element, DTYPE_F32, &value, 1);
    int64_t inner = shape_span(&y->shape, axis + 1, y->shape.rank);
    StridedAxis axes[] = {{shape_span(&y->shape, 0, axis), y->shape.dims[axis] * inner, 0},
                          {(end - begin) * inner, 1, 0}};
    strided_copy(dtype_size(y->dtype), element_at(y, begin * inner), &element, axes, 2);
}

static DType working_type(ResizeMode mode, DType dtype) {
    if (mode == RESIZE_NEAREST || dtype == DTYPE_F32)
        return dtype;
    return dtype_in(dtype, HALVES) ? DTYPE_F32 : DTYPE_F64;
}

static void resize_run(const OpCall *call) {
    const Tensor *x = call->in[0], *y = call->out[0];
    int rank = x->shape.rank;
    ResizeMethod method = resize_method(call->node);
    ResizeAxis axes[MAX_RANK];
    resize_axes(call, axes);
    Resize job = {x, y, method.mode, working_type(method.mode, x->dtype), .first_axis = rank};
    for (int axis = rank - 1; axis >= 0; axis--) {
        job.filters[axis] = resize_filter(call->scratch, &method, &axes[axis]);
        if (!job.filters[axis].is_identity)
            job.first_axis = axis;
    }
    if (job.first_axis == rank) {
        copy_elements(dtype_size(x->dtype), y->data, x->data, tensor_count(x));
        return;
    }
    job.order = pass_order(&job);
    job.input_plane = shape_span(&x->shape, job.first_axis, rank);
    job.output_plane = shape_span(&y->shape, job.first_axis, rank);

    // With too few planes to go round, the threads share each pass instead.
    int64_t planes = shape_span(&x->shape, 0, job.first_axis);
    int64_t grain = grain_for(MAX(job.input_plane, job.output_plane));
    job.scratch = planes < 2 * (int64_t)parallel_threads() ? call->scratch : NULL;
    parallel_for(planes, job.scratch ? planes : grain, resize_planes, &job);

    float outside = attr_float(call->node, "extrapolation_value", 0);
    for (int axis = 0; method.mapping == MAP_CROP && axis < rank; axis++) {
        fill_outside(y, axis, 0, job.filters[axis].inside_begin, outside);
        fill_outside(y, axis, job.filters[axis].inside_end, y->shape.dims[axis], outside);
    }
}

const OpDef op_Resize = {"Resize",
                         .traits = OP_TAKES_HALF,
                         .precision = CLASS_FOLLOW,
                         .exact_inputs = INPUT(INPUT_ROI) | INPUT(INPUT_SCALES),
                         .shape = resize_shape,
                         .shape_inputs =
                             INPUT(INPUT_ROI) | INPUT(INPUT_SCALES) | INPUT(INPUT_SIZES),
                         .run = resize_run,
                         .gradient = resize_gradient,
                         .fixed_inputs = INPUT(INPUT_ROI) | INPUT(INPUT_SCALES)};

// Opset raising replaces it with Resize.
const OpDef op_Upsample = {"Upsample", .precision = CLASS_FOLLOW, .exact_inputs = INPUT(1),
                           .fixed_inputs = INPUT(1)};
