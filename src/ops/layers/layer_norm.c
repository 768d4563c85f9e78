// Normalisations over the trailing axes, which make one row. Statistics are doubles, so at least
// as precise as any stash_type.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/expect.h"
#include "ops/layers/offsets.h"
#include "ops/layers/reals.h"

// A scale or a bias, broadcast to whole rows.
typedef struct {
    const double *values;
    int64_t row_stride; // 0 if all rows share one
} Parameter;

typedef struct {
    Reals x, y;
    int64_t row_size;
    bool is_centered;
    double epsilon;
    Parameter scale, bias;
    float *mean, *inverse_deviation; // by row; null unless wanted
} LayerNorm;

static int first_row_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank);
}

static void shape_layer_norm(const OpCall *call) {
    Shape shape = call->in[0]->shape;
    int64_t strides[MAX_RANK];
    for (size_t i = 1; i <= 2; i++)
        if (call->in[i])
            shape_strides_as(&call->in[i]->shape, &shape, strides);
    shape_like_input(call);
    for (int axis = first_row_axis(call); axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    set_output_shape(call, 1, shape);
    set_output_shape(call, 2, shape);
}

// An omitted parameter is zero.
static Parameter parameter_of(const OpCall *call, const Tensor *tensor, int64_t row_size) {
    if (!tensor)
        return (Parameter){NEW_ARRAY(call->scratch, double, row_size), 0};
    Shape shape = call->in[0]->shape;
    int64_t strides[MAX_RANK];
    shape_strides_as(&tensor->shape, &shape, strides);
    int row_axis = first_row_axis(call);
    bool differs_by_row = false;
    for (int axis = 0; axis < row_axis; axis++)
        differs_by_row |= strides[axis] != 0;
    for (int axis = 0; axis < row_axis && !differs_by_row; axis++)
        shape.dims[axis] = 1;

    Parameter parameter = {doubles_of(call->scratch, tensor), differs_by_row ? row_size : 0};
    int64_t count = shape_count(&shape);
    if (count == tensor_count(tensor))
        return parameter;
    const int64_t *offsets = offset_table(call->scratch, &shape, strides);
    double *expanded = arena_buffer(call->scratch, (size_t)count, sizeof *expanded);
    for (int64_t i = 0; i < count; i++)
        expanded[i] = parameter.values[offsets[i]];
    parameter.values = expanded;
    return parameter;
}

VECTORIZED static void normalize_rows(void *context, int64_t begin, int64_t end) {
    const LayerNorm *norm = context;
    int64_t size = norm->row_size;
    for (int64_t row = begin; row < end; row++) {
        Reals x = reals_from(norm->x, row * size), y = reals_from(norm->y, row * size);
        double mean = norm->is_centered ? reals_sum(x, size) / (double)size : 0;
        double variance = reals_squared_distance(x, size, mean) / (double)size;
        double factor = 1 / sqrt(variance + norm->epsilon);
        const double *scale = norm->scale.values + row * norm->scale.row_stride;
        const double *bias = norm->bias.values + row * norm->bias.row_stride;
        for (int64_t i = 0; i < size; i++)
            real_set(y, i, (real_at(x, i) - mean) * factor * scale[i] + bias[i]);
        if (norm->mean)
            norm->mean[row] = (float)mean;
        if (norm->inverse_deviation)
            norm->inverse_deviation[row] = (float)factor;
    }
}

static void run_over_rows(const OpCall *call, bool is_centered) {
    const Shape *shape = &call->in[0]->shape;
    int axis = first_row_axis(call);
    int64_t row_size = shape_span(shape, axis, shape->rank);
    LayerNorm norm = {
        .x = reals_of(call->in[0]),
        .y = reals_of(call->out[0]),
        .row_size = row_size,
        .is_centered = is_centered,
        .epsilon = attr_float(call->node, "epsilon", 1e-5f),
        .scale = parameter_of(call, call->in[1], row_size),
        .bias = parameter_of(call, call->in[2], row_size),
        .mean = call->out[1] ? call->out[1]->data : NULL,
        .inverse_deviation = call->out[2] ? call->out[2]->data : NULL,
    };
    parallel_for(shape_span(shape, 0, axis), grain_for(row_size), normalize_rows, &norm);
}

static void run_layer_norm(const OpCall *call) {
    for (size_t i = 1; i <= 2; i++)
        if (call->out[i] && call->out[i]->dtype != DTYPE_F32)
            fail("stash_type must be fp32 or bf16, not %s", dtype_name(call->out[i]->dtype));
    run_over_rows(call, true);
}

const OpDef op_LayerNormalization = {
    "LayerNormalization",
    .precision = CLASS_DENY,
    .result = {.attribute = "stash_type", .fallback = DTYPE_F32, .is_fixed = true},
    .shape = shape_layer_norm,
    .run = run_layer_norm,
    .gradient = layer_norm_gradient};

static void run_rms_norm(const OpCall *call) {
    run_over_rows(call, false);
}

const OpDef op_RMSNormalization = {"RMSNormalization", .precision = CLASS_DENY,
                                   .shape = shape_layer_norm, .run = run_rms_norm,
                                   .gradient = row_norm_gradient};
