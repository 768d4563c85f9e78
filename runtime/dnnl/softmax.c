// Softmax over consecutive elements.
#include <float.h>
#include <math.h>

#include "runtime/dnnl/kernel.h"

const Kernel *softmax_kernel(Builder *builder) {
    const OpCall *call = builder->call;
    const Shape *shape = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis", -1), shape->rank);
    if (shape_count(shape) < LEAST_WORK || shape_span(shape, axis + 1, shape->rank) > 1)
        return NULL;
    Desc rows =
        desc_dense(builder->arena, DTYPE_F32, SHAPE(shape_span(shape, 0, axis), shape->dims[axis]));
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = dnnl_softmax_forward_primitive_desc_create(
        &made, builder->backend->engine, dnnl_forward_inference, dnnl_softmax_accurate, rows, rows,
        1, builder->backend->attributes);
    // Masks are fine, but oneDNN's exponential loses a NaN.
    Recipe recipe = {
        offer_accept(builder, status, &made), {{DNNL_ARG_SRC, 0}}, .domain = {-INFINITY, FLT_MAX}};
    return kernel_new(builder, &recipe);
}
