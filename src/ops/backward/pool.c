// The gradients of pooling and of Col2Im, a plane at a time, by the window's table.
#include <tgmath.h>

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/derivative.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"
#include "ops/layers/window.h"

typedef struct Job Job;
// `image[-1]` stands for the padding, so that loops over the table need no test.
typedef void PlaneKernel(const Job *job, int64_t plane, float *image, float *results);

struct Job {
    const OpCall *call;
    PlaneKernel *kernel;
    WindowTable table;
    const double *shares; // of an average, by position; null for a sum
};

static void run_planes(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    Arena *arena = scratch_arena();
    float *image = floats_new(arena, job->table.elements + 1) + 1;
    float *results = floats_new(arena, job->table.positions);
    for (int64_t plane = begin; plane < end; plane++)
        job->kernel(job, plane, image, results);
    arena_free(arena);
}

static void run_job(Job *job, const Shape *images) {
    parallel_for(shape_span(images, 0, 2), grain_for(job->table.elements), run_planes, job);
}

static Window pool_window(const OpCall *call, const Shape *images) {
    return window_of(call->node, spatial_shape(images), NULL);
}

// ---- MaxPool saves the element that won each window, so its input need not be kept.

VECTORIZED static void challenge(float *restrict best, int32_t *restrict winners,
                                 const float *values, const int64_t *elements, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int32_t wins = -((values[i] > best[i]) | (values[i] != values[i]));
        winners[i] = ((int32_t)elements[i] & wins) | (winners[i] & ~wins);
        best[i] = wins ? values[i] : best[i];
    }
}

// The first of equal maxima wins.
static void find_maxima(const Job *job, int64_t plane, float *image, float *best) {
    enum { PIECE = 256 };
    const WindowTable table = job->table;
    int32_t *winners = floats_address(job->call->out[1], plane * table.positions);
    floats_copy(image, job->call->in[0], plane * table.elements, table.elements);
    image[-1] = -INFINITY;
    for (int64_t i = 0; i < table.positions; i++) {
        best[i] = -INFINITY;
        winners[i] = -1;
    }
    for (int64_t tap = 0; tap < table.taps; tap++)
        for (int64_t first = 0; first < table.positions; first += PIECE) {
            const int64_t *elements = table.entries + tap * table.positions + first;
            int64_t count = MIN(table.positions - first, PIECE);
            float values[PIECE];
            for (int64_t i = 0; i < count; i++)
                values[i] = image[elements[i]];
            challenge(best + first, winners + first, values, elements, count);
        }
    floats_write(job->call->out[0], plane * table.positions, table.positions, best);
}

static void maxima_shape(const OpCall *call) {
    const Shape *x = &call->in[0]->shape;
    Window window = pool_window(call, x);
    if (shape_span(x, 2, x->rank) > INT32_MAX)
        fail_as(STATUS_UNSUPPORTED, "the planes of %s are too large", shape_text(x).chars);
    call->out[0]->shape = call->out[1]->shape =
        window_output_shape(&window, x->dims[0], x->dims[1]);
}

static void maxima_run(const OpCall *call) {
    Window window = pool_window(call, &call->in[0]->shape);
    run_job(&(Job){call, find_maxima, window_table(call->scratch, &window)}, &call->in[0]->shape);
}

static const OpDef op_PoolMaxima = {"PoolMaxima", .traits = OP_ANY_FLOATS, .shape = maxima_shape,
                                    .run = maxima_run};

static void reward_winners(const Job *job, int64_t plane, float *dx, float *buffer) {
    int64_t positions = job->table.positions, elements = job->table.elements;
    const int32_t *winners = floats_address(job->call->in[1], plane * positions);
    const float *dy = floats_read(job->call->in[2], plane * positions, positions, buffer);
    memset(dx - 1, 0, (size_t)(elements + 1) * sizeof *dx);
    for (int64_t i = 0; i < positions; i++)
        dx[winners[i]] += dy[i];
    floats_write(job->call->out[0], plane * elements, elements, dx);
}

// From the shape of x, the winners and dy.
static void max_pool_grad_run(const OpCall *call) {
    const Shape *x = &call->out[0]->shape, *y = &call->in[2]->shape;
    WindowTable sizes = {.elements = shape_span(x, 2, x->rank),
                         .positions = shape_span(y, 2, y->rank)};
    run_job(&(Job){call, reward_winners, sizes}, x);
}

static const OpDef op_MaxPoolGrad = {"MaxPoolGrad", ADJOINT_OP, .run = max_pool_grad_run};

void max_pool_gradient(Backward *b) {
    Value *winners = add_output(compute_with(b, &op_PoolMaxima), 1, DTYPE_I32);
    give(b, 0, EMIT_OP(b, &op_MaxPoolGrad, emit_shape(b, b->x[0]), winners, b->dy));
}

// ---- Averages and sums.

static void spread_over_windows(const Job *job, int64_t plane, float *dx, float *dy) {
    const WindowTable table = job->table;
    floats_copy(dy, job->call->in[ADJOINT_DY], plane * table.positions, table.positions);
    for (int64_t i = 0; job->shares && i < table.positions; i++)
        dy[i] *= (float)job->shares[i];
    memset(dx - 1, 0, (size_t)(table.elements + 1) * sizeof *dx);
    for (int64_t tap = 0; tap < table.taps; tap++)
        for (int64_t i = 0; i < table.positions; i++)
            dx[table.entries[tap * table.positions + i]] += dy[i];
    floats_write(job->call->out[0], plane * table.elements, table.elements, dx);
}

static void pool_grad_run(const OpCall *call) {
    Window window = pool_window(call, &call->out[0]->shape);
    Job job = {call, spread_over_windows, window_table(call->scratch, &window)};
    if (!attr_int(call->node, "sums", 0))
        job.shares = window_shares(call->scratch, &window,
                                   attr_int(call->node, "count_include_pad", 0) != 0);
    run_job(&job, &call->out[0]->shape);
}

static const OpDef op_PoolGrad = {"PoolGrad", ADJOINT_OP, .run = pool_grad_run};

void average_pool_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_PoolGrad, b->dy));
}

// dy times the sign of x and its magnitude to the power of p - 1, or of the opposite.
FORMULA_OP(TimesPower, OPERAND(dy, 0);
           OPERAND(x, 1), x == 0 ? 0 : dy * copysign(pow(fabs(x), alpha), x), .cost = COST_CALL,
           .alpha = (double)attr_int(node, "power", 0))

void lp_pool_gradient(Backward *b) {
    int64_t power = norm_order(b->node) - 1;
    Value *by_window = with_int(EMIT_OP(b, &op_TimesPower, b->dy, b->y), "power", -power);
    Value *spread = with_int(emit_adjoint(b, &op_PoolGrad, by_window), "sums", 1);
    give(b, 0, with_int(EMIT_OP(b, &op_TimesPower, spread, b->x[0]), "power", power));
}

// ---- Col2Im

static void cut_patches(const Job *job, int64_t plane, float *dy, float *patch) {
    const WindowTable table = job->table;
    floats_copy(dy, job->call->in[ADJOINT_DY], plane * table.elements, table.elements);
    dy[-1] = 0;
    for (int64_t tap = 0; tap < table.taps; tap++) {
        for (int64_t i = 0; i < table.positions; i++)
            patch[i] = dy[table.entries[tap * table.positions + i]];
        floats_write(job->call->out[0], (plane * table.taps + tap) * table.positions,
                     table.positions, patch);
    }
}

static void im2col_run(const OpCall *call) {
    Shape block = tensor_as_shape(call->in[2]);
    Window window = window_of(call->node, tensor_as_shape(call->in[1]), &block);
    run_job(&(Job){call, cut_patches, window_table(call->scratch, &window)},
            &call->in[ADJOINT_DY]->shape);
}

static const OpDef op_Im2Col = {"Im2Col", ADJOINT_OP, .run = im2col_run};

void col2im_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_Im2Col, b->dy));
}
