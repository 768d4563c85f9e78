// Instance and group normalisation with the channels last. Each pass takes all the channels of a
// sample at once.
#include <math.h>

#include "ops/floats.h"
#include "ops/fused/columns.h"
#include "ops/fused/fused.h"
#include "ops/layers/window.h"
#include "ops/view.h"

// As the model has them, with the channels first.
typedef struct {
    Shape x, grouped, y;
} Shapes;

static Shape reshaped(const OpCall *call, Shape shape, size_t input) {
    if (!call->in[input])
        return shape;
    Tensor result = {0}, *out[OP_PORTS] = {&result};
    const Tensor *in[OP_PORTS] = {&(Tensor){.shape = shape}, call->in[input]};
    op_find("", "Reshape")->shape(&(OpCall){call->node, in, out, 2, 1, call->scratch});
    return result.shape;
}

static Shapes shapes_of(const OpCall *call) {
    Shapes shapes = {with_channels_first(call->in[0]->shape)};
    shapes.grouped = reshaped(call, shapes.x, GROUP_NORM_GROUPED);
    shapes.y = reshaped(call, shapes.grouped, GROUP_NORM_RESTORED);
    return shapes;
}

// Calls a function of FusedChannelNorm's, which has the channels first.
static void call_plain(void (*function)(const OpCall *call), const OpCall *call, Tensor x,
                       Tensor y) {
    const Tensor *in[OP_PORTS] = {&x, call->in[GROUP_NORM_SCALE], call->in[GROUP_NORM_BIAS]};
    function(&(OpCall){call->node, in, (Tensor *[OP_PORTS]){&y}, 3, 1, call->scratch});
}

static void shape_group_norm(const OpCall *call) {
    Shapes shapes = shapes_of(call);
    call_plain(op_FusedChannelNorm.shape, call, (Tensor){.shape = shapes.grouped}, (Tensor){0});
    Shape *y = &call->out[0]->shape;
    *y = SHAPE(shapes.y.dims[0]);
    for (int axis = 2; axis <= shapes.y.rank; axis++)
        shape_push(y, shapes.y.dims[axis < shapes.y.rank ? axis : 1]);
}

// With the channels first.
static View view_of_last(const Tensor *tensor) {
    const Shape *shape = &tensor->shape;
    View view = view_dense(
        tensor->data, tensor->dtype,
        SHAPE(shape->dims[0], shape_span(shape, 1, shape->rank - 1), shape->dims[shape->rank - 1]));
    return view_permuted(&view, (const int64_t[]){0, 2, 1});
}

static void run_transposed(const OpCall *call, const Shape *grouped) {
    View from = view_of_last(call->in[0]), to = view_of_last(call->out[0]);
    View x = view_new(call->scratch, from.dtype, from.shape),
         y = view_new(call->scratch, to.dtype, to.shape);
    view_copy(&x, &from);
    call_plain(op_FusedChannelNorm.run, call, (Tensor){.dtype = x.dtype, *grouped, x.data},
               (Tensor){.dtype = y.dtype, *grouped, y.data});
    view_copy(&to, &y);
}

static Tensor sample_of(const Tensor *tensor, int64_t sample) {
    int64_t size = tensor_count(tensor) / tensor->shape.dims[0];
    return (Tensor){.dtype = tensor->dtype, SHAPE(size), element_at(tensor, sample * size)};
}

static double total(const double *sums, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += sums[i];
    return sum;
}

// A group has `width` channels. Returns false if a sum has overflowed fp32.
static bool run_sample(const OpCall *call, int64_t sample, int64_t channels, int64_t width,
                       Arena *arena) {
    Tensor x = sample_of(call->in[0], sample), y = sample_of(call->out[0], sample);
    const float *scale = floats_of(arena, call->in[GROUP_NORM_SCALE]),
                *bias = floats_of(arena, call->in[GROUP_NORM_BIAS]);
    int64_t sharing = channels / tensor_count(call->in[GROUP_NORM_SCALE]);
    double count = (double)tensor_count(&x) / (double)channels * (double)width,
           epsilon = attr_float(call->node, "epsilon", 1e-5f);
    ColumnLines lines = {floats_zeroed(arena, channels), floats_new(arena, channels),
                         floats_new(arena, channels)};
    ColumnSums sums = column_sums(arena, &x, NULL, lines.centers, channels);
    for (int64_t c = 0; c < channels; c++)
        lines.centers[c] =
            c % width ? lines.centers[c - 1] : (float)(total(sums.plain + c, width) / count);
    sums = column_sums(arena, &x, NULL, lines.centers, channels);
    for (int64_t first = 0; first < channels; first += width) {
        double rest = total(sums.plain + first, width) / count; // what fp32 lost of the mean
        double variance = total(sums.products + first, width) / count - rest * rest;
        if (!isfinite(variance))
            return false;
        double factor = 1 / sqrt(MAX(variance, 0) + epsilon);
        for (int64_t c = first; c < first + width; c++) {
            lines.slopes[c] = (float)(factor * scale[c / sharing]);
            lines.offsets[c] = (float)(bias[c / sharing] - rest * lines.slopes[c]);
        }
    }
    column_map(&y, &x, NULL, &lines, channels);
    return true;
}

static void run_group_norm(const OpCall *call) {
    Shapes shapes = shapes_of(call);
    int64_t samples = shapes.x.dims[0], channels = shapes.x.dims[1];
    int64_t groups = attr_int(call->node, "num_groups", shapes.grouped.dims[1]);
    bool is_done = shape_equal(&shapes.x, &shapes.y) && shapes.grouped.dims[0] == samples &&
                   channels % groups == 0;
    Arena *arena = scratch_arena();
    for (int64_t sample = 0; is_done && sample < samples; sample++, arena_reset(arena))
        is_done = run_sample(call, sample, channels, channels / groups, arena);
    arena_free(arena);
    if (!is_done)
        run_transposed(call, &shapes.grouped);
}

const OpDef op_FusedGroupNorm = {
    AMPC_OP("FusedGroupNorm", "AAAbb", "A"), .traits = OP_ANY_FLOATS, .shape = shape_group_norm,
    .shape_inputs = INPUT(GROUP_NORM_GROUPED) | INPUT(GROUP_NORM_RESTORED), .run = run_group_norm};
