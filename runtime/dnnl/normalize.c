// The normalisations that measure rows of consecutive elements. All use the primitive for layer
// normalisation: oneDNN's own for groups wants the channels last, and reordering costs the gain.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "runtime/dnnl/kernel.h"

static Offer offer_rows(Builder *builder, int64_t row_size, unsigned flags) {
    // oneDNN adds up a row in fp32, which drifts over longer ones.
    enum { LONGEST_ROW = 1 << 14 };
    const OpCall *call = builder->call;
    int64_t count = tensor_count(call->in[0]);
    if (count < LEAST_WORK || row_size > LONGEST_ROW)
        return NULL;
    Desc rows = desc_dense(builder->arena, DTYPE_F32, SHAPE(count / row_size, row_size));
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = dnnl_layer_normalization_forward_primitive_desc_create(
        &made, builder->backend->engine, dnnl_forward_inference, rows, rows, NULL,
        attr_float(call->node, "epsilon", 1e-5F), flags, builder->backend->attributes);
    return offer_accept(builder, status, &made);
}

// ---- LayerNormalization and RMSNormalization

// Whether an optional parameter has one element for each element of a row.
static bool spans_row(const Tensor *parameter, const Shape *x, int axis) {
    if (!parameter)
        return true;
    const Shape *shape = &parameter->shape;
    int64_t row_size = shape_span(x, axis, x->rank);
    return shape_count(shape) == row_size &&
           shape_span(shape, MAX(shape->rank - (x->rank - axis), 0), shape->rank) == row_size;
}

const Kernel *layer_norm_kernel(Builder *builder) {
    const OpCall *call = builder->call;
    const Shape *x = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis", -1), x->rank);
    if (!spans_row(call->in[1], x, axis) || !spans_row(call->in[2], x, axis))
        return NULL;
    unsigned flags = dnnl_use_scale | (call->in[2] ? dnnl_use_shift : 0) |
                     (node_is(call->node, "RMSNormalization") ? dnnl_rms_norm : 0);
    Recipe recipe = {offer_rows(builder, shape_span(x, axis, x->rank), flags),
                     {{DNNL_ARG_SRC, 0}, {DNNL_ARG_SCALE, 1}, {DNNL_ARG_SHIFT, 2}},
                     .domain = MODERATE};
    return kernel_new(builder, &recipe);
}

// ---- InstanceNormalization and GroupNormalization

VECTORIZED static void rescale_planes(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const Shape *shape = &call->out[0]->shape;
    int64_t size = shape_span(shape, 2, shape->rank);
    for (int64_t plane = begin; plane < end; plane++) {
        float *y = (float *)call->out[0]->data + plane * size;
        float scale = ((const float *)call->in[1]->data)[plane % shape->dims[1]];
        float bias = ((const float *)call->in[2]->data)[plane % shape->dims[1]];
        for (int64_t i = 0; i < size; i++)
            y[i] = y[i] * scale + bias;
    }
}

static void rescale_channels(const OpCall *call) {
    const Shape *shape = &call->out[0]->shape;
    parallel_for(shape_span(shape, 0, 2), grain_for(shape_span(shape, 2, shape->rank)),
                 rescale_planes, (void *)call);
}

const Kernel *group_norm_kernel(Builder *builder) {
    const Node *node = builder->call->node;
    const Shape *x = &builder->call->in[0]->shape;
    int64_t groups =
        node_is(node, "GroupNormalization") ? attr_int(node, "num_groups", 1) : x->dims[1];
    Recipe recipe = {offer_rows(builder, shape_span(x, 1, x->rank) / groups, 0),
                     {{DNNL_ARG_SRC, 0}},
                     .domain = MODERATE,
                     .finish = rescale_channels};
    return kernel_new(builder, &recipe);
}
