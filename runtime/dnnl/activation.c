// The activations that oneDNN computes clearly faster than the portable kernels do.
#include "runtime/dnnl/kernel.h"

static dnnl_alg_kind_t algorithm_of(const Node *node) {
    if (node_is(node, "Mish"))
        return dnnl_eltwise_mish;
    bool is_exact = attr_choice(node, "approximate", (const char *[]){"none", "tanh", NULL}) == 0;
    return is_exact ? dnnl_eltwise_gelu_erf : dnnl_eltwise_gelu_tanh;
}

const Kernel *activation_kernel(Builder *builder) {
    int64_t count = tensor_count(builder->call->in[0]);
    if (count < LEAST_WORK)
        return NULL;
    Desc elements = desc_dense(builder->arena, DTYPE_F32, SHAPE(count));
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = dnnl_eltwise_forward_primitive_desc_create(
        &made, builder->backend->engine, dnnl_forward_inference, algorithm_of(builder->call->node),
        elements, elements, 0, 0, builder->backend->attributes);
    Recipe recipe = {offer_accept(builder, status, &made), {{DNNL_ARG_SRC, 0}}, .domain = MODERATE};
    return kernel_new(builder, &recipe);
}
