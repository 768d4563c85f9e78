// Pooling of whole planes.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/reals.h"

typedef struct GlobalPool GlobalPool;
typedef double PlaneReducer(const GlobalPool *pool, Reals plane);

struct GlobalPool {
    Reals x, y;
    int64_t plane_size, p;
    PlaneReducer *reduce;
};

static void shape_global_pool(const OpCall *call) {
    expect_least_rank("X", call->in[0], 2);
    Shape shape = call->in[0]->shape;
    for (int axis = 2; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    call->out[0]->shape = shape;
}

static void pool_planes(void *context, int64_t begin, int64_t end) {
    const GlobalPool *pool = context;
    for (int64_t i = begin; i < end; i++)
        real_set(pool->y, i, pool->reduce(pool, reals_from(pool->x, i * pool->plane_size)));
}

static void run_global_pool(const OpCall *call, PlaneReducer *reduce) {
    const Shape *shape = &call->in[0]->shape;
    GlobalPool pool = {reals_of(call->in[0]), reals_of(call->out[0]),
                       shape_span(shape, 2, shape->rank), norm_order(call->node), reduce};
    parallel_for(shape_span(shape, 0, 2), grain_for(pool.plane_size), pool_planes, &pool);
}

static double plane_mean(const GlobalPool *pool, Reals plane) {
    return reals_sum(plane, pool->plane_size) / (double)pool->plane_size;
}

static void run_global_average_pool(const OpCall *call) {
    run_global_pool(call, plane_mean);
}

const OpDef op_GlobalAveragePool = {
    "GlobalAveragePool",        .traits = OP_REDUCES,           .precision = CLASS_DENY,
    .shape = shape_global_pool, .run = run_global_average_pool, .gradient = reduce_mean_gradient};

VECTORIZED static double plane_max(const GlobalPool *pool, Reals plane) {
    double largest = -INFINITY, nans = 0;
#pragma omp simd reduction(max : largest) reduction(+ : nans)
    for (int64_t i = 0; i < pool->plane_size; i++) {
        double value = real_at(plane, i);
        largest = MAX(value, largest);
        nans += isnan(value) ? 1 : 0;
    }
    return nans > 0 ? NAN : largest;
}

static void run_global_max_pool(const OpCall *call) {
    run_global_pool(call, plane_max);
}

const OpDef op_GlobalMaxPool = {"GlobalMaxPool", .precision = CLASS_FOLLOW,
                                .shape = shape_global_pool, .run = run_global_max_pool,
                                .gradient = reduce_extreme_gradient};

static double plane_norm(const GlobalPool *pool, Reals plane) {
    return reals_norm(plane, pool->plane_size, pool->p);
}

static void run_global_lp_pool(const OpCall *call) {
    run_global_pool(call, plane_norm);
}

const OpDef op_GlobalLpPool = {"GlobalLpPool",
                               .traits = OP_REDUCES,
                               .precision = CLASS_DENY,
                               .shape = shape_global_pool,
                               .run = run_global_lp_pool,
                               .gradient = global_lp_gradient};
