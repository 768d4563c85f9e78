// Conv and ConvTranspose.
#include "ops/linear/conv.h"
#include "runtime/dnnl/kernel.h"
#include "runtime/dnnl/window.h"

// For both operators, oneDNN's weights are [groups, outputs, inputs, kernel...], without the
// groups if there is only one. ConvTranspose has the inputs before the outputs in memory.
static Shape weights_shape(const Convolution *conv, int64_t *strides) {
    Shape shape = {0};
    if (conv->groups > 1)
        shape_push(&shape, conv->groups);
    int outputs = shape.rank, inputs = outputs + 1;
    shape_push(&shape, conv->outputs);
    shape_push(&shape, conv->inputs);
    for (int i = 0; i < conv->window.rank; i++)
        shape_push(&shape, conv->window.axes[i].kernel);
    shape_strides(&shape, strides);
    if (conv->is_transposed) {
        strides[outputs] = strides[inputs];
        strides[inputs] *= conv->outputs;
    }
    return shape;
}

static Offer offer_conv(Builder *builder, const Convolution *conv, const WindowArguments *window,
                        Desc weights) {
    const OpCall *call = builder->call;
    Arena *arena = builder->arena;
    Desc x = desc_any(arena, DTYPE_F32, call->in[0]->shape);
    Desc y = desc_any(arena, DTYPE_F32, call->out[0]->shape);
    Desc bias = call->in[2] ? desc_dense(arena, DTYPE_F32, call->in[2]->shape) : NULL;
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = (conv->is_transposed ? dnnl_deconvolution_forward_primitive_desc_create
                                                : dnnl_convolution_forward_primitive_desc_create)(
        &made, builder->backend->engine, dnnl_forward_inference,
        conv->is_transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct, x, weights, bias,
        y, window->strides, window->gaps, window->pads_begin, window->pads_end,
        builder->backend->attributes);
    return offer_accept(builder, status, &made);
}

static bool handles_halves(Offer offer, const Convolution *conv) {
    // With narrow groups, a kernel can be JIT by name and yet fifty times slower than for fp32.
    // Such weights are few, so widening them costs little.
    enum { WIDE_GROUP = 16 };
    if (conv->groups > 1 && MIN(conv->inputs, conv->outputs) < WIDE_GROUP)
        return false;
    // For a single column on AVX-512, oneDNN 3.13 takes the input channels of half weights to be
    // padded when they are not, and gives wrong results.
    const WindowAxis *last = &conv->window.axes[conv->window.rank - 1];
    return !(last->kernel == 1 && last->output == 1 && strstr(offer_name(offer), "brg_conv_fwd"));
}

// oneDNN's vectors run along the output channels, and the last layer of a vocoder has one.
static bool wastes_vectors(const Convolution *conv) {
    enum { FEWEST_OUTPUTS = 4 };
    return conv->is_transposed && conv->groups == 1 && conv->outputs < FEWEST_OUTPUTS;
}

const Kernel *conv_kernel(Builder *builder) {
    const OpCall *call = builder->call;
    Convolution conv = convolution_of(call);
    WindowArguments window;
    if (wastes_vectors(&conv) || !window_arguments(&conv.window, &window))
        return NULL;
    Arena *arena = builder->arena;
    int64_t strides[MAX_RANK];
    Shape weights = weights_shape(&conv, strides);
    DType dtype = call->in[1]->dtype;
    Offer offer = offer_conv(builder, &conv, &window, desc_any(arena, dtype, weights));
    if (dtype != DTYPE_F32 && !(offer && handles_halves(offer, &conv)))
        offer = offer_conv(builder, &conv, &window, desc_any(arena, DTYPE_F32, weights));
    Recipe recipe = {
        offer,
        {{DNNL_ARG_SRC, 0, desc_dense(arena, DTYPE_F32, call->in[0]->shape)},
         {DNNL_ARG_WEIGHTS, 1, desc_strided(arena, DTYPE_F32, weights, strides), .packs = true},
         {DNNL_ARG_BIAS, 2}},
        desc_dense(arena, DTYPE_F32, call->out[0]->shape)};
    return kernel_new(builder, &recipe);
}
