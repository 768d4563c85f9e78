// DeformConv samples the displaced taps of a tile of output positions into a matrix, and multiplies
// the weights by that.
#include <inttypes.h>

#include "base/parallel.h"
#include "ops/layers/window.h"
#include "ops/linear/matrix.h"
#include "ops/movement/arguments.h"
#include "ops/op.h"
#include "ops/vision/sampling.h"

enum { INPUT_X, INPUT_W, INPUT_OFFSET, INPUT_B, INPUT_MASK };
enum { TILE = 64 };

typedef struct {
    const OpCall *call;
    Window window;
    Shape plane;
    int64_t channels, filters, groups, offset_groups, taps;
    int64_t positions; // per image
} DeformConv;

static DeformConv read_deform_conv(const OpCall *call) {
    const Shape *x = &call->in[INPUT_X]->shape, *w = &call->in[INPUT_W]->shape;
    Shape plane = spatial_shape(x), kernel = spatial_shape(w);
    DeformConv job = {.call = call,
                      .window = window_of(call->node, plane, &kernel),
                      .plane = plane,
                      .channels = x->dims[1],
                      .filters = w->dims[0],
                      .groups = attr_int(call->node, "group", 1),
                      .offset_groups = attr_int(call->node, "offset_group", 1),
                      .taps = shape_count(&kernel)};
    if (shape_span(x, 1, x->rank) == 0)
        fail("cannot sample an empty input of shape %s", shape_text(x).chars);
    if (job.groups < 1 || job.filters % job.groups != 0 ||
        dim_product(w->dims[1], job.groups) != job.channels)
        fail("weights of shape %s do not fit %" PRId64 " channels in %" PRId64 " groups",
             shape_text(w).chars, job.channels, job.groups);
    if (job.offset_groups < 1 || job.channels % job.offset_groups != 0)
        fail("%" PRId64 " channels do not divide into %" PRId64 " offset groups", job.channels,
             job.offset_groups);
    return job;
}

static void deform_conv_shape(const OpCall *call) {
    DeformConv job = read_deform_conv(call);
    int64_t batch = call->in[INPUT_X]->shape.dims[0];
    int64_t taps = dim_product(job.offset_groups, job.taps);
    require_shape(call->in[INPUT_OFFSET], "offset",
                  window_output_shape(&job.window, batch, dim_product(taps, job.plane.rank)));
    if (call->in[INPUT_B])
        require_shape(call->in[INPUT_B], "B", SHAPE(job.filters));
    if (call->in[INPUT_MASK])
        require_shape(call->in[INPUT_MASK], "mask", window_output_shape(&job.window, batch, taps));
    call->out[0]->shape = window_output_shape(&job.window, batch, job.filters);
}

typedef struct {
    int64_t image, first, count;
} Tile;

// Places the sampler's points as [tap][position].
static void place_taps(const DeformConv *job, const Sampler *sampler, Tile tile, int64_t group) {
    const Tensor *mask = job->call->in[INPUT_MASK];
    const float *offsets = job->call->in[INPUT_OFFSET]->data;
    int rank = job->plane.rank;
    for (int64_t tap = 0; tap < job->taps; tap++) {
        int64_t row = (tile.image * job->offset_groups + group) * job->taps + tap;
        for (int64_t i = 0; i < tile.count; i++) {
            int64_t position = tile.first + i, outer_position = position, outer_tap = tap;
            float coordinates[MAX_RANK];
            for (int a = rank - 1; a >= 0; a--) {
                const WindowAxis *axis = &job->window.axes[a];
                int64_t element =
                    window_element(axis, outer_position % axis->output, outer_tap % axis->kernel);
                coordinates[a] =
                    (float)element + offsets[(row * rank + a) * job->positions + position];
                outer_position /= axis->output;
                outer_tap /= axis->kernel;
            }
            float factor = mask ? ((const float *)mask->data)[row * job->positions + position] : 1;
            sampler_place(sampler, tap * tile.count + i, coordinates, factor);
        }
    }
}

// Fills `samples` as [channel][tap][position].
static void sample_tile(const DeformConv *job, const Sampler *sampler, Tile tile, float *samples) {
    int64_t area = shape_count(&job->plane), points = job->taps * tile.count;
    int64_t per_group = job->channels / job->offset_groups;
    const float *x =
        (const float *)job->call->in[INPUT_X]->data + tile.image * job->channels * area;
    for (int64_t group = 0; group < job->offset_groups; group++) {
        place_taps(job, sampler, tile, group);
        for (int64_t channel = group * per_group; channel < (group + 1) * per_group; channel++)
            sampler_apply(sampler, samples + channel * points, x + channel * area, points);
    }
}

static void filter_tile(const DeformConv *job, Tile tile, const float *samples) {
    const Tensor *bias = job->call->in[INPUT_B];
    const float *weights = job->call->in[INPUT_W]->data;
    float *y = job->call->out[0]->data;
    y += tile.image * job->filters * job->positions + tile.first;
    for (int64_t filter = 0; bias && filter < job->filters; filter++)
        for (int64_t i = 0; i < tile.count; i++)
            y[filter * job->positions + i] = ((const float *)bias->data)[filter];

    int64_t rows = job->filters / job->groups, depth = job->channels / job->groups * job->taps;
    for (int64_t group = 0; group < job->groups; group++)
        matrix_multiply(job->call->multiplier,
                        &(Product){
                            .dtype = DTYPE_F32,
                            .rows = rows,
                            .columns = tile.count,
                            .depth = depth,
                            .a = matrix_by_rows(weights + group * rows * depth, depth),
                            .b = matrix_by_rows(samples + group * depth * tile.count, tile.count),
                            .c = y + group * rows * job->positions,
                            .c_stride = job->positions,
                            .accumulate = bias != NULL,
                        });
}

static void deform_conv_positions(void *context, int64_t begin, int64_t end) {
    const DeformConv *job = context;
    Arena *arena = scratch_arena();
    Sampler sampler = sampler_new(arena, job->plane, SAMPLE_LINEAR, OUTSIDE_ZERO, job->taps * TILE);
    float *samples = arena_buffer(arena, (size_t)(job->channels * job->taps), TILE * sizeof(float));
    while (begin < end) {
        Tile tile = {begin / job->positions, begin % job->positions};
        tile.count = MIN(TILE, MIN(end - begin, job->positions - tile.first));
        sample_tile(job, &sampler, tile, samples);
        filter_tile(job, tile, samples);
        begin += tile.count;
    }
    arena_free(arena);
}

static void deform_conv_run(const OpCall *call) {
    const Shape *shape = &call->out[0]->shape;
    DeformConv job = read_deform_conv(call);
    job.positions = shape_span(shape, 2, shape->rank);
    parallel_for(shape->dims[0] * job.positions, grain_for(4 * job.channels * job.taps),
                 deform_conv_positions, &job);
}

const OpDef op_DeformConv = {"DeformConv",
                             .traits = OP_MULTIPLIES,
                             .precision = CLASS_DENY,
                             .exact_inputs = INPUT(INPUT_OFFSET),
                             .shape = deform_conv_shape,
                             .run = deform_conv_run,
                             .types = ONLY(DTYPE_F32)};
