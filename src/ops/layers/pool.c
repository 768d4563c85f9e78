// Pooling over a sliding window. Sums and maxima are separable, so a plane (one channel of one
// sample) is pooled along one axis at a time, as doubles, which hold every type that can be pooled.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/offsets.h"
#include "ops/layers/window.h"

typedef enum { POOL_MAX, POOL_AVERAGE, POOL_LP } PoolKind;

// Takes a plane seen as [outer, axis.input, inner] to [outer, axis.output, inner].
typedef struct {
    WindowAxis axis;
    int64_t outer, inner;
} Pass;

typedef struct {
    PoolKind kind;
    const Tensor *x;
    Tensor *y;
    Window window;
    Pass passes[MAX_RANK];
    int64_t input_size, output_size, largest_size; // of a plane

    double p;                       // for POOL_LP
    const double *reciprocal_count; // for POOL_AVERAGE: of the taps in each window
    int64_t *indices;               // for POOL_MAX, if they are wanted
    const int64_t *element_indices; // what `indices` calls each element of the first plane
} Pool;

typedef struct {
    double *values;
    int64_t *indices;
} Plane;

static inline double combine(bool takes_max, double total, double value) {
    if (!takes_max)
        return total + value;
    return value > total || isnan(value) ? value : total;
}

// Combines each tap into a whole row of windows, so the inner loop is the longer one.
VECTORIZED static void pool_rows(const Pass *pass, bool takes_max, double *restrict to,
                                 const double *restrict from) {
    const WindowAxis axis = pass->axis;
    for (int64_t tap = 0; tap < axis.kernel; tap++) {
        WindowRange positions = window_positions_inside(&axis, tap);
        for (int64_t row = 0; row < pass->outer; row++) {
            double *totals = to + row * axis.output;
            int64_t first = row * axis.input + window_element(&axis, 0, tap);
            for (int64_t i = positions.begin; i < positions.end; i++)
                totals[i] = combine(takes_max, totals[i], from[first + i * axis.stride]);
        }
    }
}

VECTORIZED static void pool_columns(const Pass *pass, bool takes_max, double *restrict to,
                                    const double *restrict from) {
    const WindowAxis axis = pass->axis;
    int64_t inner = pass->inner;
    for (int64_t position = 0; position < axis.output; position++) {
        WindowRange taps = window_taps_inside(&axis, position);
        for (int64_t row = 0; row < pass->outer; row++) {
            double *totals = to + (row * axis.output + position) * inner;
            for (int64_t tap = taps.begin; tap < taps.end; tap++) {
                int64_t first = (row * axis.input + window_element(&axis, position, tap)) * inner;
                for (int64_t i = 0; i < inner; i++)
                    totals[i] = combine(takes_max, totals[i], from[first + i]);
            }
        }
    }
}

// The first of equal maxima wins, and so does the first NaN. The index -1 stands for no element.
static void pool_with_indices(const Pass *pass, Plane to, Plane from) {
    const WindowAxis axis = pass->axis;
    int64_t inner = pass->inner;
    for (int64_t position = 0; position < axis.output; position++) {
        WindowRange taps = window_taps_inside(&axis, position);
        for (int64_t row = 0; row < pass->outer; row++) {
            for (int64_t i = 0; i < inner; i++) {
                double best = -INFINITY;
                int64_t index = -1;
                for (int64_t tap = taps.begin; tap < taps.end && !isnan(best); tap++) {
                    int64_t at = (row * axis.input + window_element(&axis, position, tap)) * inner;
                    bool wins = index < 0 || !(from.values[at + i] <= best);
                    best = wins ? from.values[at + i] : best;
                    index = wins ? from.indices[at + i] : index;
                }
                int64_t at = (row * axis.output + position) * inner;
                to.values[at + i] = best;
                to.indices[at + i] = index;
            }
        }
    }
}

static void run_pass(const Pool *pool, const Pass *pass, Plane to, Plane from) {
    if (pool->indices) {
        pool_with_indices(pass, to, from);
        return;
    }
    bool takes_max = pool->kind == POOL_MAX;
    for (int64_t i = 0; i < pass->outer * pass->axis.output * pass->inner; i++)
        to.values[i] = takes_max ? -INFINITY : 0;
    if (pass->inner == 1 && pass->axis.kernel <= pass->axis.output)
        pool_rows(pass, takes_max, to.values, from.values);
    else
        pool_columns(pass, takes_max, to.values, from.values);
}

static void load_plane(const Pool *pool, int64_t number, Plane plane) {
    int64_t size = pool->input_size;
    if (size == 0)
        return;
    convert_elements(DTYPE_F64, plane.values, pool->x->dtype, element_at(pool->x, number * size),
                     size);
    if (pool->kind == POOL_LP)
        for (int64_t i = 0; i < size; i++)
            plane.values[i] = pow(fabs(plane.values[i]), pool->p);
    if (pool->indices)
        for (int64_t i = 0; i < size; i++)
            plane.indices[i] = number * size + pool->element_indices[i];
}

static void store_plane(const Pool *pool, int64_t number, Plane plane) {
    int64_t size = pool->output_size;
    if (pool->kind == POOL_LP)
        for (int64_t i = 0; i < size; i++)
            plane.values[i] = pow(plane.values[i], 1 / pool->p);
    if (pool->kind == POOL_AVERAGE)
        for (int64_t i = 0; i < size; i++)
            plane.values[i] *= pool->reciprocal_count[i];
    if (pool->indices)
        memcpy(pool->indices + number * size, plane.indices, (size_t)size * sizeof(int64_t));
    if (pool->y)
        convert_elements(pool->y->dtype, element_at(pool->y, number * size), DTYPE_F64,
                         plane.values, size);
}

static void pool_planes(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    Arena *arena = scratch_arena();
    size_t size = (size_t)pool->largest_size;
    Plane planes[2];
    for (int i = 0; i < 2; i++)
        planes[i] = (Plane){arena_buffer(arena, size, sizeof(double)),
                            arena_buffer(arena, pool->indices ? size : 0, sizeof(int64_t))};
    for (int64_t number = begin; number < end; number++) {
        load_plane(pool, number, planes[0]);
        for (int i = 0; i < pool->window.rank; i++)
            run_pass(pool, &pool->passes[i], planes[(i + 1) % 2], planes[i % 2]);
        store_plane(pool, number, planes[pool->window.rank % 2]);
    }
    arena_free(arena);
}

// The last axis vectorises worst, so it comes last, when the plane is smallest. With indices it
// comes first, which breaks ties in row-major order.
static void plan_passes(Pool *pool) {
    Shape plane = spatial_shape(&pool->x->shape);
    pool->input_size = pool->largest_size = shape_count(&plane);
    for (int i = 0; i < plane.rank; i++) {
        int axis = pool->indices ? plane.rank - 1 - i : i;
        pool->passes[i] = (Pass){pool->window.axes[axis], shape_span(&plane, 0, axis),
                                 shape_span(&plane, axis + 1, plane.rank)};
        plane.dims[axis] = pool->window.axes[axis].output;
        pool->output_size = dims_count(plane.dims, (size_t)plane.rank);
        pool->largest_size = MAX(pool->largest_size, pool->output_size);
    }
}

static Window pool_window(const OpCall *call) {
    return window_of(call->node, spatial_shape(&call->in[0]->shape), NULL);
}

static Pool pool_of(const OpCall *call, PoolKind kind) {
    Pool pool = {kind, call->in[0], call->out[0], pool_window(call),
                 .indices = call->out[1] ? call->out[1]->data : NULL};
    plan_passes(&pool);
    return pool;
}

static void run_pool(Pool *pool) {
    parallel_for(shape_span(&pool->x->shape, 0, 2), grain_for(pool->largest_size), pool_planes,
                 pool);
}

static void shape_pool(const OpCall *call) {
    Window window = pool_window(call);
    const int64_t *dims = call->in[0]->shape.dims;
    Shape shape = window_output_shape(&window, dims[0], dims[1]);
    set_output_shape(call, 0, shape);
    set_output_shape(call, 1, shape);
}

static const int64_t *element_indices(Arena *arena, const Pool *pool, bool is_column_major) {
    Shape plane = spatial_shape(&pool->x->shape);
    int64_t strides[MAX_RANK] = {0};
    for (int axis = 0; axis < plane.rank; axis++)
        strides[axis] = is_column_major ? shape_span(&plane, 0, axis)
                                        : shape_span(&plane, axis + 1, plane.rank);
    return offset_table(arena, &plane, strides);
}

static void run_max_pool(const OpCall *call) {
    Pool pool = pool_of(call, POOL_MAX);
    if (pool.indices)
        pool.element_indices =
            element_indices(call->scratch, &pool, attr_int(call->node, "storage_order", 0) != 0);
    run_pool(&pool);
}

const OpDef op_MaxPool = {"MaxPool", .precision = CLASS_FOLLOW, .shape = shape_pool,
                          .run = run_max_pool, .gradient = max_pool_gradient};

static void run_average_pool(const OpCall *call) {
    Pool pool = pool_of(call, POOL_AVERAGE);
    pool.reciprocal_count = window_shares(call->scratch, &pool.window,
                                          attr_int(call->node, "count_include_pad", 0) != 0);
    run_pool(&pool);
}

const OpDef op_AveragePool = {"AveragePool", .precision = CLASS_FOLLOW, .shape = shape_pool,
                              .run = run_average_pool, .gradient = average_pool_gradient};

static void run_lp_pool(const OpCall *call) {
    Pool pool = pool_of(call, POOL_LP);
    pool.p = (double)norm_order(call->node);
    run_pool(&pool);
}

const OpDef op_LpPool = {"LpPool", .precision = CLASS_DENY, .shape = shape_pool, .run = run_lp_pool,
                         .gradient = lp_pool_gradient};
