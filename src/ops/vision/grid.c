// Sampling grids. Their coordinates run from -1 to 1, and are listed innermost axis first.
#include "ops/vision/grid.h"

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/layers/window.h"
#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"

static void grid_sample_shape(const OpCall *call) {
    const Shape *x = &call->in[0]->shape, *grid = &call->in[1]->shape;
    Shape plane = spatial_shape(x);
    if (grid->rank != x->rank || grid->dims[0] != x->dims[0] ||
        grid->dims[grid->rank - 1] != plane.rank)
        fail("a grid of shape %s does not fit an input of shape %s", shape_text(grid).chars,
             shape_text(x).chars);
    Shape shape = SHAPE(x->dims[0], x->dims[1]);
    for (int axis = 1; axis <= plane.rank; axis++)
        shape_push(&shape, grid->dims[axis]);
    if (shape_count(&plane) == 0 && dims_count(shape.dims, (size_t)shape.rank) > 0)
        fail("cannot sample an empty input of shape %s", shape_text(x).chars);
    call->out[0]->shape = shape;
}

void grid_coordinates(const GridSample *job, int64_t point, float *coordinates) {
    int rank = job->plane.rank;
    const float *given = job->grid + point * rank;
    for (int axis = 0; axis < rank; axis++) {
        float shifted = given[rank - 1 - axis] + 1, size = (float)job->plane.dims[axis];
        coordinates[axis] =
            job->aligns_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
    }
}

static void place_grid_points(const GridSample *job, const Sampler *sampler, int64_t first,
                              int64_t count) {
    for (int64_t point = 0; point < count; point++) {
        float coordinates[MAX_RANK];
        grid_coordinates(job, first + point, coordinates);
        sampler_place(sampler, point, coordinates, 1);
    }
}

static void grid_sample_points(void *context, int64_t begin, int64_t end) {
    enum { TAPS_AT_ONCE = 2048 };
    const GridSample *job = context;
    int64_t most = MAX(TAPS_AT_ONCE / sample_taps(job->mode, job->plane.rank), 1);
    int64_t area = shape_count(&job->plane);
    Arena *arena = scratch_arena();
    Sampler sampler = sampler_new(arena, job->plane, job->mode, job->outside, most);
    while (begin < end) {
        int64_t image = begin / job->points, first = begin % job->points;
        int64_t count = MIN(most, MIN(end - begin, job->points - first));
        place_grid_points(job, &sampler, begin, count);
        for (int64_t plane = image * job->channels; plane < (image + 1) * job->channels; plane++)
            sampler_apply(&sampler, job->y + plane * job->points + first, job->x + plane * area,
                          count);
        begin += count;
    }
    arena_free(arena);
}

GridSample grid_sample_of(const OpCall *call, const Shape *shape) {
    static const char *const MODES[] = {"linear", "nearest", "cubic", NULL};
    static const char *const PADDINGS[] = {"zeros", "border", "reflection", NULL};
    GridSample job = {.x = call->in[0]->data,
                      .grid = call->in[1]->data,
                      .plane = spatial_shape(&call->in[0]->shape),
                      .mode = (SampleMode)attr_choice(call->node, "mode", MODES),
                      .outside = (Outside)attr_choice(call->node, "padding_mode", PADDINGS),
                      .aligns_corners = attr_int(call->node, "align_corners", 0),
                      .channels = shape->dims[1],
                      .points = shape_span(shape, 2, shape->rank)};
    if (job.outside == OUTSIDE_MIRRORED && job.aligns_corners)
        job.outside = OUTSIDE_MIRRORED_IN_CENTRE;
    return job;
}

static void grid_sample_run(const OpCall *call) {
    const Shape *shape = &call->out[0]->shape;
    GridSample job = grid_sample_of(call, shape);
    job.y = call->out[0]->data;
    parallel_for(shape->dims[0] * job.points, grain_for(4 * job.channels + 32), grid_sample_points,
                 &job);
}

const OpDef op_GridSample = {"GridSample",
                             .precision = CLASS_FOLLOW,
                             .exact_inputs = INPUT(1),
                             .shape = grid_sample_shape,
                             .run = grid_sample_run,
                             .types = ONLY(DTYPE_F32),
                             .gradient = grid_sample_gradient};

enum { MAX_GRID_RANK = 3 };

static void affine_grid_shape(const OpCall *call) {
    Shape size = sizes_from_input(call->in[1], "size");
    int rank = size.rank - 2;
    if (rank != 2 && rank != MAX_GRID_RANK)
        fail("'size' must have 4 or 5 elements, but is %s", shape_text(&size).chars);
    require_shape(call->in[0], "theta", SHAPE(size.dims[0], rank, rank + 1));
    Shape shape = SHAPE(size.dims[0]);
    for (int axis = 2; axis < size.rank; axis++)
        shape_push(&shape, size.dims[axis]);
    shape_push(&shape, rank);
    call->out[0]->shape = shape;
}

typedef struct {
    const Tensor *grid;
    const double *theta;
    const double *ticks[MAX_GRID_RANK]; // the coordinates before the transform, innermost first
} AffineGrid;

static void affine_grid_rows(void *context, int64_t begin, int64_t end) {
    const AffineGrid *job = context;
    const int64_t *dims = job->grid->shape.dims;
    int64_t rank = job->grid->shape.rank - 2, width = dims[rank];
    Arena *arena = scratch_arena();
    double *points = NEW_ARRAY(arena, double, (width * rank));
    for (int64_t row = begin; row < end; row++) {
        double start[MAX_GRID_RANK + 1] = {0};
        int64_t image = row;
        for (int64_t i = 1; i < rank; image /= dims[rank - i++])
            start[i] = job->ticks[i][image % dims[rank - i]];
        start[rank] = 1;
        for (int64_t coordinate = 0; coordinate < rank; coordinate++) {
            const double *theta = job->theta + (image * rank + coordinate) * (rank + 1);
            double offset = 0;
            for (int64_t i = 1; i <= rank; i++)
                offset += theta[i] * start[i];
            for (int64_t x = 0; x < width; x++)
                points[x * rank + coordinate] = theta[0] * job->ticks[0][x] + offset;
        }
        convert_elements(job->grid->dtype, element_at(job->grid, row * width * rank), DTYPE_F64,
                         points, width * rank);
    }
    arena_free(arena);
}

static const double *grid_ticks(Arena *arena, int64_t size, bool aligns_corners) {
    double *ticks = NEW_ARRAY(arena, double, size);
    for (int64_t i = 0; i < size; i++)
        ticks[i] = aligns_corners ? (double)(2 * i) / (double)MAX(size - 1, 1) - 1
                                  : (double)(2 * i + 1) / (double)size - 1;
    return ticks;
}

static void affine_grid_run(const OpCall *call) {
    const Shape *shape = &call->out[0]->shape;
    int rank = shape->rank - 2;
    bool aligns_corners = attr_int(call->node, "align_corners", 0);
    AffineGrid job = {call->out[0], elements_as(call->scratch, DTYPE_F64, call->in[0])};
    for (int i = 0; i < rank; i++)
        job.ticks[i] = grid_ticks(call->scratch, shape->dims[rank - i], aligns_corners);
    parallel_for(shape_span(shape, 0, rank), grain_for(shape->dims[rank] * rank), affine_grid_rows,
                 &job);
}

const OpDef op_AffineGrid = {"AffineGrid",
                             .precision = CLASS_DENY,
                             .exact_inputs = INPUT(0),
                             .shape = affine_grid_shape,
                             .shape_inputs = INPUT(1),
                             .run = affine_grid_run,
                             .gradient = affine_grid_gradient};
