#include "runtime/cpu/work.h"

#include "ops/fused/conv.h"
#include "ops/fused/product.h"
#include "runtime/cpu/strip.h"

static Work conv_work(const KernelRequest *request) {
    enum { FEWEST_COLUMNS = 4 }; // with fewer, most of a panel would be padding
    const Node *node = request->node;
    const Literal *weights = request->weights ? conv_weights(node) : NULL;
    if (!weights || weights->rank < 3 || weights->rank > 4 || conv_is_transposed(node))
        return WORK_CONV_BY_TAPS;
    int64_t groups = attr_int(node, "group", 1);
    if (groups == weights->dims[0] && weights->dims[1] == 1 &&
        groups >= best_strip_kernel()->panel_width)
        return node->def == &op_FusedExpandingConv ? WORK_EXPANDING_CONV : WORK_DEPTHWISE_CONV;
    return groups == 1 && weights->dims[0] >= FEWEST_COLUMNS ? WORK_CONV : WORK_CONV_BY_TAPS;
}

Work work_of(const KernelRequest *request) {
    bool is_transposed = false;
    if (is_product(request->node))
        return request->weights && product_weights(request->node, &is_transposed)
                   ? WORK_PACKED_PRODUCT
                   : WORK_PRODUCT;
    return is_convolution(request->node) || request->node->def == &op_FusedExpandingConv
               ? conv_work(request)
               : WORK_OTHER;
}

bool beats_onednn(const KernelRequest *request) {
    if (!op_has(request->node, OP_MULTIPLIES) || request->arithmetic != DTYPE_F32)
        return false;
    Work work = work_of(request);
    if (work == WORK_CONV_BY_TAPS) {
        if (!request->call || !is_convolution(request->node))
            return false;
        ConvTask task = conv_task_of(request->call);
        return conv_suits_taps(&task);
    }
    return best_strip_kernel()->is_fast;
}
