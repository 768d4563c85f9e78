#include "ops/fused/layer.h"
#include "ops/layers/expect.h"

static Shape sums_shape(const OpCall *call) {
    Shape weights = layer_weight_dims(call->node);
    return matmul_layout(&call->in[LAYER_X]->shape, &weights).result;
}

static void shape_matmul(const OpCall *call) {
    int64_t rank = attr_int(call->node, "rank", 0);
    if (rank)
        expect_rank("A", call->in[LAYER_X], (int)rank);
    layer_set_shape(call, sums_shape(call));
}

static void multiply(const Layer *layer) {
    const Tensor *x = layer->call->in[LAYER_X];
    Shape weights = layer_weight_dims(layer->call->node);
    int64_t depth = weights.dims[0];
    BlockedProduct blocked = layer_product(layer, tensor_count(x) / depth, weights.dims[1], depth);
    blocked.product.a = matrix_by_rows(x->data, depth);
    blocked_multiply(&blocked);
}

static void run_matmul(const OpCall *call) {
    layer_run(call, sums_shape(call), multiply);
}

const OpDef op_FusedMatMul = {"FusedMatMul", .traits = OP_TAKES_HALF, .shape = shape_matmul,
                              .run = run_matmul};
