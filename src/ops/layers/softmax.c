#include "ops/layers/softmax.h"

#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"

VECTORIZED float row_max(const float *x, int64_t count) {
    float largest = -INFINITY;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++)
        largest = MAX(x[i], largest);
    return largest;
}

VECTORIZED double row_exponentials(float *y, const float *x, int64_t count, float shift) {
    enum { BLOCK = 256 }; // terms that fp32 adds accurately
    double sum = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t end = MIN(first + BLOCK, count);
        float part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t i = first; i < end; i++) {
            y[i] = vector_probability(x[i] - shift);
            part += y[i];
        }
        sum += part;
    }
    return sum;
}

VECTORIZED void row_scale(float *y, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i++)
        y[i] *= factor;
}

typedef struct {
    const void *x;
    void *y;
    Lines lines;
    bool takes_log;
} Softmax;

VECTORIZED static void softmax_rows(void *context, int64_t begin, int64_t end) {
    const Softmax *softmax = context;
    int64_t length = softmax->lines.length;
    for (int64_t row = begin; row < end; row++) {
        const float *x = (const float *)softmax->x + row * length;
        float *y = (float *)softmax->y + row * length;
        float largest = row_max(x, length);
        double sum = row_exponentials(y, x, length, largest);
        if (softmax->takes_log) {
            float log_sum = (float)log(sum);
            for (int64_t i = 0; i < length; i++)
                y[i] = (x[i] - largest) - log_sum;
        } else {
            row_scale(y, length, (float)(1 / sum));
        }
    }
}

VECTORIZED static void softmax_tile(const Softmax *softmax, Tile tile) {
    const float *restrict x = (const float *)softmax->x + tile.first;
    float *restrict y = (float *)softmax->y + tile.first;
    int64_t step = softmax->lines.inner, end = softmax->lines.length * step;
    bool takes_log = softmax->takes_log;
    float largest[TILE_WIDTH], norms[TILE_WIDTH];
    double sums[TILE_WIDTH];
    for (int64_t j = 0; j < tile.width; j++) {
        largest[j] = -INFINITY;
        sums[j] = 0;
    }
    for (int64_t i = 0; i < end; i += step)
        for (int64_t j = 0; j < tile.width; j++)
            largest[j] = MAX(x[i + j], largest[j]);
    for (int64_t i = 0; i < end; i += step)
        for (int64_t j = 0; j < tile.width; j++) {
            y[i + j] = vector_probability(x[i + j] - largest[j]);
            sums[j] += y[i + j];
        }
    for (int64_t j = 0; j < tile.width; j++)
        norms[j] = takes_log ? vector_log((float)sums[j]) : 1 / (float)sums[j];
    for (int64_t i = 0; i < end; i += step)
        for (int64_t j = 0; j < tile.width; j++)
            y[i + j] = takes_log ? (x[i + j] - largest[j]) - norms[j] : y[i + j] * norms[j];
}

static void softmax_tiles(void *context, int64_t begin, int64_t end) {
    const Softmax *softmax = context;
    for (int64_t number = begin; number < end; number++)
        softmax_tile(softmax, tile_at(softmax->lines, number));
}

// fp64 is rare and has no vector exp, so it goes a line at a time.
static void softmax_doubles(void *context, int64_t begin, int64_t end) {
    const Softmax *softmax = context;
    int64_t step = softmax->lines.inner, span = softmax->lines.length * step;
    for (int64_t number = begin; number < end; number++) {
        Tile tile = tile_at(softmax->lines, number);
        for (int64_t first = tile.first; first < tile.first + tile.width; first++) {
            const double *x = (const double *)softmax->x + first;
            double *y = (double *)softmax->y + first, largest = -INFINITY, sum = 0;
            for (int64_t i = 0; i < span; i += step)
                largest = MAX(x[i], largest);
            for (int64_t i = 0; i < span; i += step) {
                y[i] = exp(x[i] - largest);
                sum += y[i];
            }
            for (int64_t i = 0; i < span; i += step)
                y[i] = softmax->takes_log ? (x[i] - largest) - log(sum) : y[i] / sum;
        }
    }
}

void softmax_along(void *y, const Tensor *x, int axis, bool takes_log) {
    if (tensor_count(x) == 0)
        return;
    Softmax softmax = {x->data, y, lines_along(&x->shape, axis), takes_log};
    ParallelBody *in_fp32 = softmax.lines.inner == 1 ? softmax_rows : softmax_tiles;
    parallel_for_tiles(softmax.lines, x->dtype == DTYPE_F64 ? softmax_doubles : in_fp32, &softmax);
}

void log_softmax_along(void *y, const Tensor *x, int axis) {
    softmax_along(y, x, axis, true);
}

static int softmax_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank);
}

static void shape_softmax(const OpCall *call) {
    softmax_axis(call);
    shape_like_input(call);
}

typedef struct {
    const OpCall *call;
    SlabFunction *function;
    Lines lines;
    bool takes_log;
} SlabMap;

static void map_slab_range(void *context, int64_t begin, int64_t end) {
    enum { BLOCK_ELEMENTS = 2048 };
    const SlabMap *map = context;
    const OpCall *call = map->call;
    Lines lines = map->lines;
    int64_t slab = lines.length * lines.inner, most = MAX(BLOCK_ELEMENTS / slab, 1);
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 3 * most * slab);
    for (; begin < end; begin += most) {
        lines.outer = MIN(end - begin, most);
        int64_t first = begin * slab, count = lines.outer * slab;
        const float *in[2] = {0};
        for (int64_t k = 0; k < 2 && call->in[k]; k++)
            in[k] = floats_read(call->in[k], first, count, buffers + (k + 1) * most * slab);
        float *out = floats_target(call->out[0], first, buffers);
        map->function(out, in, lines, map->takes_log);
        floats_write(call->out[0], first, count, out);
    }
    arena_free(arena);
}

void map_slabs(const OpCall *call, SlabFunction *function, bool takes_log) {
    SlabMap map = {call, function, lines_along(&call->in[0]->shape, softmax_axis(call)), takes_log};
    parallel_for(map.lines.outer, grain_for(map.lines.length * map.lines.inner), map_slab_range,
                 &map);
}

static void softmax_slabs(float *y, const float *const *in, Lines lines, bool takes_log) {
    Tensor x = {.dtype = DTYPE_F32, SHAPE(lines.outer, lines.length, lines.inner), (void *)in[0]};
    softmax_along(y, &x, 1, takes_log);
}

static void run_softmax(const OpCall *call) {
    bool takes_log = node_is(call->node, "LogSoftmax");
    if (call->in[0]->dtype == call->out[0]->dtype && !dtype_in(call->in[0]->dtype, HALVES))
        softmax_along(call->out[0]->data, call->in[0], softmax_axis(call), takes_log);
    else
        map_slabs(call, softmax_slabs, takes_log);
}

const OpDef op_Softmax = {"Softmax",
                          .traits = OP_ANY_FLOATS,
                          .precision = CLASS_DENY,
                          .shape = shape_softmax,
                          .run = run_softmax,
                          .gradient = softmax_gradient};
const OpDef op_LogSoftmax = {
    "LogSoftmax",           .traits = OP_ANY_FLOATS, .precision = CLASS_DENY,
    .shape = shape_softmax, .run = run_softmax,      .gradient = log_softmax_gradient};

VECTORIZED static void safe_softmax_slabs(float *y, const float *const *in, Lines lines,
                                          bool takes_log) {
    softmax_slabs(y, in, lines, takes_log);
    for (int64_t i = 0; i < lines.outer * lines.length * lines.inner; i++)
        y[i] = isnan(y[i]) ? 0 : y[i];
}

static void run_safe_softmax(const OpCall *call) {
    map_slabs(call, safe_softmax_slabs, false);
}

const OpDef op_SafeSoftmax = {AMPC_OP("SafeSoftmax", "A", "A"), .traits = OP_ANY_FLOATS,
                              .shape = shape_softmax, .run = run_safe_softmax,
                              .gradient = softmax_gradient};
