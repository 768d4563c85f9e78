// The backend of ampc's own tuned kernels. They multiply in fp32, and widen half factors as they
// read them.
#include "ops/constant.h"
#include "ops/floats.h"
#include "ops/fused/product_sum.h"
#include "runtime/cpu/layer.h"
#include "runtime/cpu/narrow.h"
#include "runtime/cpu/recurrent.h"
#include "runtime/cpu/work.h"

typedef struct {
    Kernel base;
    Multiplier multiplier;
    const StripKernel *strips;
    const Packed *weights, *expansion; // either may be null
} CpuKernel;

// ---- Packing

static const Packed *pack_panels(const KernelRequest *request, PanelMatrix matrix) {
    const Literal *literal = matrix.literal;
    const int *order = matrix.order;
    View plain = matrix.plain;
    int64_t width = best_strip_kernel()->panel_width;
    if (literal->quantization)
        return pack_code_panels(request->weights, &matrix, width);
    Layout panels = {plain.shape, width, .block_count = 1, {order[0]}, {width}};
    for (int i = plain.shape.rank - 1; i >= 0; i--) {
        int64_t size = plain.shape.dims[order[i]];
        panels.strides[order[i]] = panels.size;
        panels.size *= i > 0 ? size : divide_up(size, width);
    }
    return weights_pack(request->weights, &(WeightSource){literal, plain, "panels"}, literal->dtype,
                        &panels);
}

// These are few, so they are widened.
static const Packed *pack_depthwise(const KernelRequest *request, const Literal *literal) {
    Shape shape = SHAPE(literal->dims[0], literal->count / literal->dims[0]);
    View plain = view_dense(NULL, literal->dtype, shape);
    return weights_pack(request->weights, &(WeightSource){literal, plain, "taps"}, DTYPE_F32,
                        &(Layout){shape, literal->count, {1, shape.dims[0]}});
}

// ---- Running

static void multiply(const Multiplier *multiplier, const Product *product) {
    const CpuKernel *kernel =
        (const void *)((const char *)multiplier - offsetof(CpuKernel, multiplier));
    if (fits_thin_kernel(product))
        kernel->strips->multiply_thin(product);
    else if (product_is_thin(product))
        matrix_multiply(NULL, product);
    else
        blocked_multiply(&(BlockedProduct){kernel->strips, *product});
}

static void run_reference(const Kernel *base, const OpCall *call) {
    run_with_multiplier(call, &((const CpuKernel *)base)->multiplier);
}

static void run_product(const Kernel *base, const OpCall *call) {
    const CpuKernel *kernel = (const CpuKernel *)base;
    ProductTask task = product_open(call);
    if (!kernel->weights && (shape_count(&task.batch.shape) > 1 || product_is_thin(&task.first))) {
        run_reference(base, call);
        return;
    }
    if (kernel->weights)
        task.first.b = (Matrix){kernel->weights->data, .dtype = kernel->weights->dtype};
    if (kernel->weights || !multiply_if_narrow(kernel->strips, &task.first, &task.epilogue))
        blocked_multiply(&(BlockedProduct){
            kernel->strips, task.first, .b_is_packed = kernel->weights, .epilogue = &task.epilogue,
            .codes = kernel->weights ? kernel->weights->description : NULL});
    product_close(&task);
}

static void run_product_sum(const Kernel *base, const OpCall *call) {
    ProductSumTask task;
    if (product_sum_open(call, &task))
        blocked_multiply_sum(((const CpuKernel *)base)->strips, &task);
    else
        run_reference(base, call);
}

// An x without data stays so.
static Layer layer_of(const CpuKernel *kernel, ConvTask *task, const Packed *weights) {
    const Tensor *x = &task->tensors[CONV_IMAGES];
    epilogue_require_fp32(&task->epilogue);
    return (Layer){
        kernel->strips,
        image_window(&task->window, task->samples, task->groups * task->channels[CONV_IMAGES]),
        task->epilogue.channels,
        x->data ? floats_of(task->epilogue.call->scratch, x) : NULL,
        weights,
        task->epilogue};
}

static void run_conv(const Kernel *base, const OpCall *call) {
    const CpuKernel *kernel = (const CpuKernel *)base;
    ConvTask task = conv_open(call);
    Layer layer = layer_of(kernel, &task, kernel->weights);
    if (task.groups > 1)
        convolve_depthwise(&layer);
    else if (!convolve_by_winograd(&layer))
        convolve_by_patches(&layer);
    conv_close(&task);
}

static void run_expanding(const Kernel *base, const OpCall *call) {
    const CpuKernel *kernel = (const CpuKernel *)base;
    Expansion calls = expansion_of(call);
    ConvTask first = conv_open(&calls.expansion), second = conv_open(&calls.depthwise);
    Layer expansion = layer_of(kernel, &first, kernel->expansion);
    Layer depthwise = layer_of(kernel, &second, kernel->weights);
    convolve_expanding(&expansion, &depthwise);
    conv_close(&second);
}

// ---- The backend

static const Kernel *make_kernel(const KernelRequest *request) {
    const Node *node = request->node;
    if (!op_has(node, OP_MULTIPLIES))
        return NULL;
    Work work = work_of(request);
    if (work == WORK_RECURRENT)
        return recurrent_kernel(request);
    CpuKernel *kernel = NEW(request->arena, CpuKernel);
    *kernel =
        (CpuKernel){{best_strip_kernel()->name, 0, run_reference}, {multiply}, best_strip_kernel()};
    if (work == WORK_PRODUCT || work == WORK_PACKED_PRODUCT)
        kernel->base.run = run_product;
    else if (work == WORK_PRODUCT_SUM)
        kernel->base.run = run_product_sum;
    else if (work != WORK_OTHER && work != WORK_CONV_BY_TAPS)
        kernel->base.run = work == WORK_EXPANDING_CONV ? run_expanding : run_conv;
    if (work == WORK_PACKED_PRODUCT)
        kernel->weights = pack_panels(request, product_matrix(node));
    if (work == WORK_CONV)
        kernel->weights = pack_panels(request, filter_matrix(conv_weights(node)));
    if (work == WORK_DEPTHWISE_CONV || work == WORK_EXPANDING_CONV)
        kernel->weights = pack_depthwise(request, conv_weights(node));
    if (work == WORK_EXPANDING_CONV)
        kernel->expansion =
            pack_panels(request, filter_matrix(constant_of(node_input(node, EXPANSION_WEIGHTS))));
    kernel->base.packed_inputs = (kernel->weights ? INPUT(LAYER_WEIGHTS) : 0) |
                                 (kernel->expansion ? INPUT(EXPANSION_WEIGHTS) : 0);
    return &kernel->base;
}

static bool prepare(const KernelRequest *request) {
    return make_kernel(request);
}

const Backend CPU_BACKEND = {NULL, prepare, make_kernel, .packs_codes = true};

static const Kernel *kernel_where_faster(const KernelRequest *request) {
    return beats_onednn(request) ? make_kernel(request) : NULL;
}

static bool prepare_where_faster(const KernelRequest *request) {
    return kernel_where_faster(request);
}

const Backend CPU_BACKEND_WHERE_FASTER = {NULL, prepare_where_faster, kernel_where_faster,
                                          .packs_codes = true};
