// MaxPool and AveragePool.
#include <float.h>
#include <math.h>

#include "runtime/dnnl/kernel.h"
#include "runtime/dnnl/window.h"

static Desc channels_last(Arena *arena, Shape shape) {
    int64_t strides[MAX_RANK];
    shape_strides(&shape, strides);
    for (int axis = 2; axis < shape.rank; axis++)
        strides[axis] *= shape.dims[1];
    strides[1] = 1;
    return desc_strided(arena, DTYPE_F32, shape, strides);
}

const Kernel *pool_kernel(Builder *builder) {
    // The kernels' vectors run along the channels.
    enum { FEWEST_CHANNELS = 8 };
    const OpCall *call = builder->call;
    Shape x = call->in[0]->shape, y = call->out[0]->shape;
    if (shape_count(&x) < LEAST_WORK || x.dims[1] < FEWEST_CHANNELS)
        return NULL;
    Window window = window_of(call->node, spatial_shape(&x), NULL);
    bool takes_max = node_is(call->node, "MaxPool");
    bool counts_padding = !takes_max && attr_int(call->node, "count_include_pad", 0);
    for (int i = 0; i < window.rank; i++) {
        WindowAxis *axis = &window.axes[i];
        // oneDNN has no ceil_mode. More padding does the same, unless padding is counted.
        int64_t reach = window_element(axis, axis->output - 1, axis->kernel - 1) + 1 - axis->input;
        if (axis->dilation > 1 || (counts_padding && reach > axis->pad_end))
            return NULL;
        axis->pad_end = MAX(axis->pad_end, reach);
    }
    WindowArguments arguments;
    if (!window_arguments(&window, &arguments))
        return NULL;
    dnnl_alg_kind_t algorithm = takes_max        ? dnnl_pooling_max
                                : counts_padding ? dnnl_pooling_avg_include_padding
                                                 : dnnl_pooling_avg_exclude_padding;
    Arena *arena = builder->arena;
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = dnnl_pooling_forward_primitive_desc_create(
        &made, builder->backend->engine, dnnl_forward_inference, algorithm, channels_last(arena, x),
        channels_last(arena, y), arguments.strides, arguments.kernel, arguments.gaps,
        arguments.pads_begin, arguments.pads_end, builder->backend->attributes);
    Recipe recipe = {offer_accept(builder, status, &made),
                     {{DNNL_ARG_SRC, 0, desc_dense(arena, DTYPE_F32, x)}},
                     desc_dense(arena, DTYPE_F32, y)};
    // oneDNN's maximum starts from the lowest finite number and ignores NaN; its sum can overflow.
    recipe.domain = takes_max ? (Domain){-FLT_MAX, INFINITY} : MODERATE;
    return kernel_new(builder, &recipe);
}
