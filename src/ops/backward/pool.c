// The gradients of pooling and of Col2Im, a plane at a time, by the window's table.
#include <tgmath.h>

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/derivative.h"
#include "ops/floats.h"
#include "ops/fused/fused.h"
#include "ops/layers/expect.h"
#include "ops/layers/window.h"

typedef struct Pool Pool;
// The `channels` elements before `image` stand for the padding, so that loops need no test.
typedef void PlaneKernel(const Pool *pool, int64_t plane, float *image, float *results);

// With the channels last, a plane has all of a sample's.
struct Pool {
    const OpCall *call;
    PlaneKernel *kernel;
    int64_t channels; // of a plane
    WindowTable table;
    const double *shares; // of an average, by position; null for a sum
};

static void run_planes(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    Arena *arena = scratch_arena();
    float *image = floats_new(arena, (pool->table.elements + 1) * pool->channels) + pool->channels;
    float *results = floats_new(arena, pool->table.positions * pool->channels);
    for (int64_t plane = begin; plane < end; plane++)
        pool->kernel(pool, plane, image, results);
    arena_free(arena);
}

static void run_pool(Pool *pool, const Tensor *images) {
    int64_t size = pool->table.elements * pool->channels;
    parallel_for(size ? tensor_count(images) / size : shape_span(&images->shape, 0, 2),
                 grain_for(size), run_planes, pool);
}

// ---- MaxPool saves the element that won each window, so its input need not be kept.

static void reward_winners(const Pool *pool, int64_t sample, float *dx, float *buffer) {
    int64_t positions = pool->table.positions, elements = pool->table.elements;
    const int64_t *winners = element_at(pool->call->in[1], sample * positions);
    const float *dy = floats_read(pool->call->in[2], sample * positions, positions, buffer);
    memset(dx, 0, (size_t)elements * sizeof *dx);
    for (int64_t i = 0; i < positions; i++)
        if (winners[i] >= 0)
            dx[winners[i] - sample * elements] += dy[i];
    floats_write(pool->call->out[0], sample * elements, elements, dx);
}

// From the shape of x, the winners and dy.
static void max_pool_grad_run(const OpCall *call) {
    const Shape *x = &call->out[0]->shape, *y = &call->in[2]->shape;
    WindowTable sizes = {.elements = shape_span(x, 1, x->rank),
                         .positions = shape_span(y, 1, y->rank)};
    run_pool(&(Pool){call, reward_winners, 1, sizes}, call->out[0]);
}

static const OpDef op_MaxPoolGrad = {ADJOINT_OP("MaxPoolGrad", "BBA"), .run = max_pool_grad_run};

void max_pool_gradient(Backward *b) {
    Node *pool = compute_with(b, b->node->def);
    attr_remove(pool, "storage_order");
    Value *winners = add_output(pool, 1, DTYPE_I64);
    give(b, 0, EMIT_OP(b, &op_MaxPoolGrad, emit_shape(b, b->x[0]), winners, b->dy));
}

// ---- Averages and sums.

VECTORIZED static void spread_over_windows(const Pool *pool, int64_t plane, float *dx, float *dy) {
    const WindowTable table = pool->table;
    int64_t channels = pool->channels, size = table.positions * channels;
    floats_copy(dy, pool->call->in[ADJOINT_DY], plane * size, size);
    memset(dx - channels, 0, (size_t)((table.elements + 1) * channels) * sizeof *dx);
    for (int64_t tap = 0; tap < table.taps; tap++)
        for (int64_t i = 0; i < table.positions; i++) {
            float *restrict sums = dx + table.entries[tap * table.positions + i] * channels;
            float share = pool->shares ? (float)pool->shares[i] : 1;
            for (int64_t c = 0; c < channels; c++)
                sums[c] += dy[i * channels + c] * share;
        }
    size = table.elements * channels;
    floats_write(pool->call->out[0], plane * size, size, dx);
}

static void pool_grad_run(const OpCall *call) {
    bool is_last = attr_int(call->node, "channels_last", 0);
    Shape x = is_last ? with_channels_first(call->out[0]->shape) : call->out[0]->shape;
    Window window = window_of(call->node, spatial_shape(&x), NULL);
    Pool pool = {call, spread_over_windows, is_last ? x.dims[1] : 1,
                 window_table(call->scratch, &window)};
    if (!attr_int(call->node, "sums", 0))
        pool.shares = window_shares(call->scratch, &window,
                                    attr_int(call->node, "count_include_pad", 0) != 0);
    run_pool(&pool, call->out[0]);
}

static const OpDef op_PoolGrad = {ADJOINT_OP("PoolGrad", "BaaaaA"), .run = pool_grad_run};

void average_pool_gradient(Backward *b) {
    give(b, 0,
         with_int(emit_adjoint(b, &op_PoolGrad, b->dy), "channels_last",
                  b->node->def == &op_FusedAveragePool));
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

static void cut_patches(const Pool *pool, int64_t plane, float *dy, float *patch) {
    const WindowTable table = pool->table;
    floats_copy(dy, pool->call->in[ADJOINT_DY], plane * table.elements, table.elements);
    dy[-1] = 0;
    for (int64_t tap = 0; tap < table.taps; tap++) {
        for (int64_t i = 0; i < table.positions; i++)
            patch[i] = dy[table.entries[tap * table.positions + i]];
        floats_write(pool->call->out[0], (plane * table.taps + tap) * table.positions,
                     table.positions, patch);
    }
}

static void im2col_run(const OpCall *call) {
    Shape block = tensor_as_shape(call->in[2]);
    Window window = window_of(call->node, tensor_as_shape(call->in[1]), &block);
    run_pool(&(Pool){call, cut_patches, 1, window_table(call->scratch, &window)},
             call->in[ADJOINT_DY]);
}

static const OpDef op_Im2Col = {ADJOINT_OP("Im2Col", "BBBaaA"), .run = im2col_run};

void col2im_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_Im2Col, b->dy));
}
