// Normalisations that have no learned parameters.
#include <math.h>

#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/lines.h"
#include "ops/layers/offsets.h"
#include "ops/layers/reals.h"

// ---- LpNormalization

typedef struct {
    Reals x, y;
    Lines lines;
    int64_t p;
} LpNorm;

// A line of zeros stays one.
static inline double inverse_or_zero(double norm) {
    return norm == 0 ? 0 : 1 / norm;
}

static void lp_normalize_rows(void *context, int64_t begin, int64_t end) {
    const LpNorm *norm = context;
    int64_t length = norm->lines.length;
    for (int64_t row = begin; row < end; row++) {
        Reals x = reals_from(norm->x, row * length), y = reals_from(norm->y, row * length);
        reals_rescale(y, x, length, 0, inverse_or_zero(reals_norm(x, length, norm->p)), 0);
    }
}

VECTORIZED static void lp_normalize_tiles(void *context, int64_t begin, int64_t end) {
    const LpNorm norm = *(const LpNorm *)context;
    for (int64_t number = begin; number < end; number++) {
        Tile tile = tile_at(norm.lines, number);
        double factors[TILE_WIDTH] = {0};
        for (int64_t i = 0; i < norm.lines.length; i++) {
            Reals x = reals_from(norm.x, tile.first + i * norm.lines.inner);
            for (int64_t j = 0; j < tile.width; j++)
                factors[j] += norm.p == 1 ? fabs(real_at(x, j)) : real_at(x, j) * real_at(x, j);
        }
        for (int64_t j = 0; j < tile.width; j++)
            factors[j] = inverse_or_zero(norm.p == 1 ? factors[j] : sqrt(factors[j]));
        for (int64_t i = 0; i < norm.lines.length; i++) {
            int64_t first = tile.first + i * norm.lines.inner;
            for (int64_t j = 0; j < tile.width; j++)
                real_set(norm.y, first + j, real_at(norm.x, first + j) * factors[j]);
        }
    }
}

static void run_lp_norm(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis", -1), shape->rank);
    LpNorm norm = {reals_of(call->in[0]), reals_of(call->out[0]), lines_along(shape, axis),
                   norm_order(call->node)};
    if (norm.p > 2)
        fail("p must be 1 or 2, not %" PRId64, norm.p);
    parallel_for_tiles(norm.lines, norm.lines.inner == 1 ? lp_normalize_rows : lp_normalize_tiles,
                       &norm);
}

const OpDef op_LpNormalization = {"LpNormalization", .precision = CLASS_DENY,
                                  .shape = shape_like_input, .run = run_lp_norm,
                                  .gradient = lp_norm_gradient};

// ---- LRN

typedef struct {
    Reals x, y;
    Lines lines; // along the channels
    int64_t size;
    double alpha, beta, bias;
} LocalNorm;

VECTORIZED static void local_normalize_channel(const LocalNorm *norm, Tile tile, int64_t channel) {
    int64_t lowest = channel - MIN((norm->size - 1) / 2, channel);
    int64_t highest = channel + MIN(norm->size / 2, norm->lines.length - 1 - channel);
    double divisors[TILE_WIDTH] = {0};
    for (int64_t c = lowest; c <= highest; c++) {
        Reals x = reals_from(norm->x, tile.first + c * norm->lines.inner);
        for (int64_t j = 0; j < tile.width; j++)
            divisors[j] += real_at(x, j) * real_at(x, j);
    }
    double weight = norm->alpha / (double)norm->size, beta = norm->beta;
    for (int64_t j = 0; j < tile.width; j++) {
        double base = norm->bias + weight * divisors[j];
        // Nearly every model has the default beta, and square roots vectorise.
        divisors[j] = beta == 0.75 ? sqrt(base * sqrt(base)) : pow(base, beta);
    }
    int64_t first = tile.first + channel * norm->lines.inner;
    Reals x = reals_from(norm->x, first), y = reals_from(norm->y, first);
    for (int64_t j = 0; j < tile.width; j++)
        real_set(y, j, real_at(x, j) / divisors[j]);
}

static void local_normalize_tiles(void *context, int64_t begin, int64_t end) {
    const LocalNorm *norm = context;
    for (int64_t number = begin; number < end; number++)
        for (int64_t channel = 0; channel < norm->lines.length; channel++)
            local_normalize_channel(norm, tile_at(norm->lines, number), channel);
}

static void shape_lrn(const OpCall *call) {
    expect_least_rank("X", call->in[0], 2);
    shape_like_input(call);
}

static void run_lrn(const OpCall *call) {
    LocalNorm norm = {
        .x = reals_of(call->in[0]),
        .y = reals_of(call->out[0]),
        .lines = lines_along(&call->in[0]->shape, 1),
        .size = positive_attribute(call->node, "size"),
        .alpha = attr_float(call->node, "alpha", 1e-4f),
        .beta = attr_float(call->node, "beta", 0.75f),
        .bias = attr_float(call->node, "bias", 1),
    };
    parallel_for_tiles(norm.lines, local_normalize_tiles, &norm);
}

const OpDef op_LRN = {"LRN", .precision = CLASS_DENY, .shape = shape_lrn, .run = run_lrn,
                      .gradient = lrn_gradient};

// ---- MeanVarianceNormalization

// The elements that share a mean make a group, which lies in contiguous runs.
typedef struct {
    Reals x, y;
    const int64_t *group_offsets, *run_offsets;
    int64_t runs, run_size;
    double epsilon;
} Standardization;

static void standardize_groups(void *context, int64_t begin, int64_t end) {
    const Standardization *norm = context;
    const int64_t *offsets = norm->run_offsets;
    int64_t size = norm->run_size;
    double count = (double)(norm->runs * size);
    for (int64_t group = begin; group < end; group++) {
        Reals x = reals_from(norm->x, norm->group_offsets[group]);
        Reals y = reals_from(norm->y, norm->group_offsets[group]);
        double sum = 0, squares = 0;
        for (int64_t run = 0; run < norm->runs; run++)
            sum += reals_sum(reals_from(x, offsets[run]), size);
        double mean = sum / count;
        for (int64_t run = 0; run < norm->runs; run++)
            squares += reals_squared_distance(reals_from(x, offsets[run]), size, mean);
        double factor = 1 / (sqrt(squares / count) + norm->epsilon);
        for (int64_t run = 0; run < norm->runs; run++)
            reals_rescale(reals_from(y, offsets[run]), reals_from(x, offsets[run]), size, mean,
                          factor, 0);
    }
}

static void run_mean_variance_norm(const OpCall *call) {
    static const int64_t default_axes[] = {0, 2, 3};
    Ints axes = attr_find(call->node, "axes") ? attr_ints(call->node, "axes")
                                              : (Ints){default_axes, COUNT_OF(default_axes)};
    const Shape *shape = &call->in[0]->shape;
    bool is_listed[MAX_RANK] = {false};
    for (size_t i = 0; i < axes.count; i++)
        is_listed[axis_of(axes.items[i], shape->rank)] = true;

    Shape groups = *shape, runs = *shape;
    int64_t run_size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        (is_listed[axis] || axes.count == 0 ? &groups : &runs)->dims[axis] = 1;
    while (runs.rank > 0 && groups.dims[runs.rank - 1] == 1)
        run_size *= runs.dims[--runs.rank];

    int64_t strides[MAX_RANK];
    shape_strides(shape, strides);
    Standardization norm = {
        .x = reals_of(call->in[0]),
        .y = reals_of(call->out[0]),
        .group_offsets = offset_table(call->scratch, &groups, strides),
        .run_offsets = offset_table(call->scratch, &runs, strides),
        .runs = shape_count(&runs),
        .run_size = run_size,
        .epsilon = attr_float(call->node, "epsilon", 1e-9f),
    };
    parallel_for(shape_count(&groups), grain_for(norm.runs * run_size), standardize_groups, &norm);
}

const OpDef op_MeanVarianceNormalization = {
    "MeanVarianceNormalization",   .traits = OP_KEEPS_TYPES,
    .precision = CLASS_DENY,       .shape = shape_like_input,
    .run = run_mean_variance_norm, .gradient = mean_variance_norm_gradient};
