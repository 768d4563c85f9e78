#include "runtime/cpu/work.h"

#include "ops/constant.h"
#include "ops/fused/conv.h"
#include "ops/fused/product_sum.h"
#include "ops/temporal/recurrent.h"
#include "runtime/cache.h"
#include "runtime/cpu/strip.h"

PanelMatrix product_matrix(const Node *node) {
    bool is_transposed = false;
    const Literal *weights = product_weights(node, &is_transposed);
    return (PanelMatrix){weights, product_weights_view(weights, is_transposed), {1, 0}};
}

PanelMatrix filter_matrix(const Literal *filters) {
    int64_t outputs = filters->dims[0], inputs = filters->dims[1];
    Shape shape = SHAPE(outputs, inputs, filters->count / outputs / inputs);
    return (PanelMatrix){filters, view_dense(NULL, filters->dtype, shape), {0, 2, 1}};
}

// Quantised weights are packed as codes or not at all.
static bool can_pack(PanelMatrix matrix) {
    return !matrix.literal->quantization || fits_code_panels(&matrix);
}

static Work conv_work(const KernelRequest *request) {
    enum { FEWEST_COLUMNS = 4 }; // with fewer, most of a panel would be padding
    const Node *node = request->node;
    const Literal *weights = request->weights ? conv_weights(node) : NULL;
    if (!weights || weights->rank < 3 || weights->rank > 4 || conv_is_transposed(node))
        return WORK_CONV_BY_TAPS;
    int64_t groups = attr_int(node, "group", 1);
    if (groups == weights->dims[0] && weights->dims[1] == 1 &&
        groups >= best_strip_kernel()->panel_width)
        return node->def != &op_FusedExpandingConv ? WORK_DEPTHWISE_CONV
               : can_pack(filter_matrix(constant_of(node_input(node, EXPANSION_WEIGHTS))))
                   ? WORK_EXPANDING_CONV
                   : WORK_CONV_BY_TAPS;
    return groups == 1 && weights->dims[0] >= FEWEST_COLUMNS && can_pack(filter_matrix(weights))
               ? WORK_CONV
               : WORK_CONV_BY_TAPS;
}

// The shape rule has yet to see them.
static bool has_constant_gates(const Node *node, size_t input) {
    const Literal *weights = constant_of(node_input(node, input));
    return weights && weights->rank == 3 && weights->count > 0 &&
           dtype_in(weights->dtype, MIXED_FLOATS) &&
           weights->dims[1] % cell_of(node)->gate_count == 0;
}

Work work_of(const KernelRequest *request) {
    bool is_transposed = false;
    if (cell_of(request->node) && request->weights &&
        has_constant_gates(request->node, RECURRENT_W) &&
        has_constant_gates(request->node, RECURRENT_R))
        return WORK_RECURRENT;
    if (terms_of(request->node))
        return WORK_PRODUCT_SUM;
    if (is_product(request->node))
        return request->weights && product_weights(request->node, &is_transposed) &&
                       can_pack(product_matrix(request->node))
                   ? WORK_PACKED_PRODUCT
                   : WORK_PRODUCT;
    return is_convolution(request->node) || request->node->def == &op_FusedExpandingConv
               ? conv_work(request)
               : WORK_OTHER;
}

// ---- Where ampc's kernels are over 5% faster than oneDNN's, or need far less memory

typedef bool Condition(const KernelRequest *request);

static bool always(const KernelRequest *request) {
    (void)request;
    return true;
}

// To multiply in fp32, oneDNN needs a widened copy of the whole factor.
static bool if_half(const KernelRequest *request) {
    const Node *node = request->node;
    for (size_t i = 0; i < node->input_count; i++)
        if (input_in(i, node->def->factor_inputs) &&
            dtype_in(node_input(node, i)->type.dtype, HALVES))
            return true;
    return false;
}

// A call of oneDNN takes microseconds to start, and the first for a size milliseconds.
enum { LARGE = 256 };

static bool if_half_or_small(const KernelRequest *request) {
    return if_half(request) ||
           constant_of(node_input(request->node, LAYER_WEIGHTS))->count < (int64_t)LARGE * LARGE;
}

// A varying size that is no bucket also costs oneDNN a padded copy of both factors.
static bool if_half_or_uneven(const KernelRequest *request) {
    const OpCall *call = request->call;
    for (size_t i = 0; call && i < call->input_count; i++) {
        if (!input_in(i, call->node->def->factor_inputs))
            continue;
        const Shape *shape = &call->in[i]->shape;
        int64_t sizes[] = {shape_span(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]};
        for (int k = 0; k < 2; k++)
            if (sizes[k] < LARGE || (request->lengths_vary && sizes[k] != bucket_size(sizes[k])))
                return true;
    }
    return if_half(request);
}

static bool if_few_taps(const KernelRequest *request) {
    if (!request->call || !is_convolution(request->node))
        return false;
    ConvTask task = conv_task_of(request->call);
    return conv_suits_taps(&task);
}

// For NEON, SSE2, AVX2 and AVX-512. docs/backends.md has the figures.
static Condition *const FASTER[][ISA_COUNT] = {
    // Attention's products are small and many.
    [WORK_OTHER] = {always, NULL, always, always},
    // Ours fetch the next panel ahead. On AVX-512 oneDNN is as good at that, and multiplies faster.
    [WORK_PRODUCT] = {always, NULL, always, if_half_or_uneven},
    [WORK_PACKED_PRODUCT] = {always, if_half, always, if_half_or_small},
    // Ours add in the cache.
    [WORK_PRODUCT_SUM] = {always, NULL, always, always},
    // Ours have Winograd's method, and need no new code or layout for another size of image.
    [WORK_CONV] = {always, if_half, always, always},
    [WORK_DEPTHWISE_CONV] = {always, if_half, always, always},
    // oneDNN has no such pair, whose wide tensor stays in the cache.
    [WORK_EXPANDING_CONV] = {always, always, always, always},
    // oneDNN's product would take longer to start than a time step takes.
    [WORK_RECURRENT] = {always, always, always, always},
    // The weights' gradient of a tiny image skips the taps in the padding.
    [WORK_CONV_BY_TAPS] = {if_few_taps, if_few_taps, if_few_taps, if_few_taps},
};

// A decoder's attention waits for its cache, which oneDNN would copy to pad it.
static bool attends_to_a_cache(const KernelRequest *request) {
    enum { FEW_QUERIES = 8 };
    const Tensor *q = request->call ? request->call->in[0] : NULL;
    if (!q || q->shape.rank < 3 || !request->weights || !request->node->def->strided_inputs ||
        constant_of(node_input(request->node, 1)))
        return false;
    Ints perm = attr_ints(request->node, "q_perm");
    return q->shape.dims[perm.count ? perm.items[perm.count - 2] : q->shape.rank - 2] <=
           FEW_QUERIES;
}

bool beats_onednn(const KernelRequest *request) {
    if (!op_has(request->node, OP_MULTIPLIES))
        return false;
    Work work = work_of(request);
    // oneDNN would need quantised weights as floats in each run.
    if (work != WORK_OTHER && work != WORK_PRODUCT && work != WORK_PRODUCT_SUM &&
        work != WORK_CONV_BY_TAPS && node_constant(request->node, LAYER_WEIGHTS)->quantization)
        return true;
    if (attends_to_a_cache(request))
        return true;
    Condition *condition = FASTER[work][isa_in_use()];
    return request->arithmetic == DTYPE_F32 && condition && condition(request);
}
