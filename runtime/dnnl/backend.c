// The backend on oneDNN. docs/onednn.md says what runs where, and why.
#include "runtime/dnnl/kernel.h"
#include "runtime/dnnl/weights.h"

typedef struct {
    const char *op_type;
    const Kernel *(*kernel)(Builder *builder);
    InputSet half_weights;
} Family;

static const Family FAMILIES[] = {
    {"MatMul", matmul_kernel, INPUT(0) | INPUT(1)},
    {"Gemm", gemm_kernel, INPUT(0) | INPUT(1)},
    {"Conv", conv_kernel, INPUT(1)},
    {"ConvTranspose", conv_kernel, INPUT(1)},
    {"Convolve", training_conv_kernel},
    {"ConvGrad", training_conv_kernel},
    {"MaxPool", pool_kernel},
    {"AveragePool", pool_kernel},
    {"Softmax", softmax_kernel},
    {"LayerNormalization", layer_norm_kernel},
    {"RMSNormalization", layer_norm_kernel},
    {"InstanceNormalization", group_norm_kernel},
    {"GroupNormalization", group_norm_kernel},
    {"Gelu", activation_kernel},
    {"Mish", activation_kernel},
};

static const Family *family_of(const Node *node) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        if (node_is(node, FAMILIES[i].op_type))
            return &FAMILIES[i];
    return NULL;
}

static void destroy_engine(void *engine) {
    dnnl_engine_destroy(engine);
}

static void destroy_attributes(void *attributes) {
    dnnl_primitive_attr_destroy(attributes);
}

Backend *backend_new(Arena *arena) {
    Backend *backend = NEW(arena, Backend);
    backend->arena = arena;
    check_status(dnnl_engine_create(&backend->engine, dnnl_cpu, 0), "start");
    arena_defer(arena, destroy_engine, backend->engine);
    check_status(dnnl_primitive_attr_create(&backend->attributes), "start");
    arena_defer(arena, destroy_attributes, backend->attributes);
    check_status(
        dnnl_primitive_attr_set_scratchpad_mode(backend->attributes, dnnl_scratchpad_mode_user),
        "start");
    // ONEDNN_DEFAULT_FPMATH_MODE would otherwise let it compute fp32 nodes in a half type.
    check_status(dnnl_primitive_attr_set_fpmath_mode(backend->attributes, dnnl_fpmath_mode_strict),
                 "start");
    return backend;
}

InputSet backend_half_weights(const Node *node) {
    const Family *family = family_of(node);
    return family ? family->half_weights : 0;
}

static bool has_usual_size(const Tensor *tensor) {
    return tensor_count(tensor) > 0 && tensor_count(tensor) <= INT32_MAX;
}

static bool is_usual(const OpCall *call, InputSet half_weights) {
    for (size_t i = 0; i < call->input_count; i++) {
        const Tensor *input = call->in[i];
        bool may_be_half = input_in(i, half_weights) && input_is_weight(call, i);
        if (input && !(has_usual_size(input) &&
                       dtype_in(input->dtype, ONLY(DTYPE_F32) | (may_be_half ? HALVES : 0))))
            return false;
    }
    for (size_t i = 1; i < call->output_count; i++)
        if (call->out[i])
            return false;
    return call->out[0] && has_usual_size(call->out[0]) && call->out[0]->dtype == DTYPE_F32;
}

static bool is_usual_in_any_type(const OpCall *call) {
    for (size_t i = 0; i < call->input_count + call->output_count; i++) {
        const Tensor *tensor =
            i < call->input_count ? call->in[i] : call->out[i - call->input_count];
        if (tensor && (!has_usual_size(tensor) || tensor->dtype == DTYPE_F64))
            return false;
    }
    return true;
}

const Kernel *backend_kernel(Backend *backend, Arena *arena, const OpCall *call) {
    const Family *family = family_of(call->node);
    if (!family || !(family->kernel == training_conv_kernel ? is_usual_in_any_type(call)
                                                            : is_usual(call, family->half_weights)))
        return NULL;
    Builder builder = {backend, arena_new(arena), call};
    const Kernel *kernel = family->kernel(&builder);
    if (!kernel)
        arena_free(builder.arena);
    return kernel;
}
