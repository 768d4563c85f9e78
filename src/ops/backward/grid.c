// The gradients of sampling grids.
#include "ops/vision/grid.h"

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"

typedef struct {
    GridSample sample;
    const float *dy;
    float *dx, *dgrid; // either may be null
} Adjoint;

static void add_to_images(const Adjoint *adjoint, const Sampler *sampler, int64_t image,
                          int64_t point) {
    const GridSample *sample = &adjoint->sample;
    int64_t area = shape_count(&sample->plane);
    for (int64_t plane = image * sample->channels; plane < (image + 1) * sample->channels; plane++)
        for (int64_t tap = 0; tap < sampler->taps; tap++)
            adjoint->dx[plane * area + sampler->offsets[tap]] +=
                sampler->weights[tap] * adjoint->dy[plane * sample->points + point];
}

// The sum over the channels of dy times what the sampler reads.
static float weigh_samples(const Adjoint *adjoint, const Sampler *sampler, int64_t image,
                           int64_t point) {
    const GridSample *sample = &adjoint->sample;
    float sum = 0, value;
    for (int64_t plane = image * sample->channels; plane < (image + 1) * sample->channels;
         plane++) {
        sampler_apply(sampler, &value, sample->x + plane * shape_count(&sample->plane), 1);
        sum += value * adjoint->dy[plane * sample->points + point];
    }
    return sum;
}

static void differentiate_point(const Adjoint *adjoint, Sampler sampler, int64_t image,
                                int64_t point) {
    const GridSample *sample = &adjoint->sample;
    int64_t rank = sample->plane.rank, number = image * sample->points + point;
    float coordinates[MAX_RANK];
    grid_coordinates(sample, number, coordinates);
    if (adjoint->dx) {
        sampler_place(&sampler, 0, coordinates, 1);
        add_to_images(adjoint, &sampler, image, point);
    }
    for (int axis = 0; adjoint->dgrid && axis < rank; axis++) {
        sampler.slope_axes = 1U << axis;
        sampler_place(&sampler, 0, coordinates,
                      (float)(sample->plane.dims[axis] - sample->aligns_corners) / 2);
        adjoint->dgrid[number * rank + rank - 1 - axis] =
            weigh_samples(adjoint, &sampler, image, point);
    }
}

static void differentiate_images(void *context, int64_t begin, int64_t end) {
    const Adjoint *adjoint = context;
    const GridSample *sample = &adjoint->sample;
    Arena *arena = scratch_arena();
    Sampler sampler = sampler_new(arena, sample->plane, sample->mode, sample->outside, 1);
    for (int64_t image = begin; image < end; image++)
        for (int64_t point = 0; point < sample->points; point++)
            differentiate_point(adjoint, sampler, image, point);
    arena_free(arena);
}

static void grid_sample_grad_run(const OpCall *call) {
    const Tensor *dy = call->in[2], *dx = call->out[0], *dgrid = call->out[1];
    Adjoint adjoint = {grid_sample_of(call, &dy->shape), dy->data, dx ? dx->data : NULL,
                       dgrid ? dgrid->data : NULL};
    if (dx)
        memset(dx->data, 0, tensor_size(dx));
    parallel_for(dy->shape.dims[0], grain_for(adjoint.sample.points * adjoint.sample.channels),
                 differentiate_images, &adjoint);
}

static void grid_sample_grad_shape(const OpCall *call) {
    for (size_t i = 0; i < 2; i++)
        set_output_shape(call, i, call->in[i]->shape);
}

static const OpDef op_GridSampleGrad = {AMPC_OP("GridSampleGrad", "AAA", "aa"),
                                        .shape = grid_sample_grad_shape,
                                        .run = grid_sample_grad_run};

void grid_sample_gradient(Backward *b) {
    Node *grad = emit_like(b, &op_GridSampleGrad, VALUES(b->x[0], b->x[1], b->dy));
    for (size_t i = 0; i < 2; i++)
        if (wants(b, i))
            give(b, i, add_output(grad, i, DTYPE_F32));
}

// The grid is theta times each point of the plain grid, with a 1 appended to that.
void affine_grid_gradient(Backward *b) {
    Value *theta = b->x[0], *first = EMIT(b, "Gather", theta, EMIT_INTS(b, 0));
    Value *eye = EMIT(b, "EyeLike", EMIT(b, "Squeeze", first, EMIT_INTS(b, 0)));
    Value *identity = EMIT(b, "Expand", eye, emit_shape(b, theta));
    Value *plain = with_attributes(b, EMIT(b, "AffineGrid", identity, b->x[1]));
    Value *points = EMIT(b, "Pad", plain, EMIT_INTS(b, 0, 1), emit_scalar(b, 1), EMIT_INTS(b, -1));
    Value *dtheta = EMIT(b, "Einsum", b->dy, points);
    attr_set_string(dtheta->producer, "equation", "n...i,n...j->nij");
    give(b, 0, dtheta);
}
