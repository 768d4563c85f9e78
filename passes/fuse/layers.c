// Making layers (ops/fused/fused.h) of products and convolutions. What is malformed stays as it
// is, for its own operator to refuse.
#include "ir/quantized.h"
#include "passes/fuse/fuse.h"

int64_t layer_channels(const Node *layer) {
    const Literal *weights = weight_behind(node_input(layer, LAYER_WEIGHTS));
    if (!weights || weights->rank < 2)
        return 0;
    if (layer->def == &op_FusedMatMul)
        return weights->dims[attr_int(layer, "transB", 0) ? 0 : weights->rank - 1];
    int64_t groups = attr_int(layer, "group", 1);
    if (!attr_int(layer, "transposed", 0))
        return weights->dims[0];
    return groups > 0 && groups <= weights->dims[0] ? weights->dims[1] * groups : 0;
}

int layer_least_rank(const Node *layer) {
    if (layer->def == &op_FusedMatMul)
        return (int)attr_int(layer, "rank", 1);
    const Literal *weights = weight_behind(node_input(layer, LAYER_WEIGHTS));
    size_t axes = attr_ints(layer, "kernel_shape").count;
    return (int)MIN(weights ? weights->rank : axes ? axes + 2 : 0, MAX_RANK);
}

static Node *layer_instead(Node *old, const OpDef *def, Value *bias) {
    Node *layer = node_instead(old, def, LAYER_INPUTS);
    node_set_input(layer, LAYER_X, node_input(old, 0));
    node_set_input(layer, LAYER_WEIGHTS, node_input(old, 1));
    node_set_input(layer, LAYER_BIAS, bias);
    return layer;
}

static void make_conv_layer(Node *conv) {
    Node *layer = layer_instead(conv, &op_FusedConv, node_input(conv, 2));
    copy_window_attributes(layer, conv);
    attr_set_int(layer, "transposed", node_is(conv, "ConvTranspose"));
    take_over(layer, conv);
}

// Gemm's beta times C, as a vector. Null if C is not a row of weights.
static Value *gemm_bias(const Node *gemm, int64_t columns) {
    Value *c = node_input(gemm, 2);
    const Literal *weights = weight_behind(c);
    float beta = attr_float(gemm, "beta", 1);
    if (weights && weights->rank == 1 && weights->count == columns && beta == 1)
        return c;
    Arena *scratch = scratch_arena();
    float *row = vector_of(scratch, c, columns, 2);
    for (int64_t i = 0; row && i < columns; i++)
        row[i] = beta == 0 ? 0 : row[i] * beta;
    Value *bias = row ? vector_constant(gemm->outputs[0], "bias", row, columns) : NULL;
    arena_free(scratch);
    return bias;
}

static void make_gemm_layer(Node *gemm) {
    const Literal *weights = weight_behind(node_input(gemm, 1));
    bool is_transposed = attr_int(gemm, "transB", 0);
    Value *bias = weights && weights->rank == 2 && weights->count > 0
                      ? gemm_bias(gemm, weights->dims[!is_transposed])
                      : NULL;
    if (attr_float(gemm, "alpha", 1) != 1 || (node_input(gemm, 2) && !bias))
        return;
    Node *layer = layer_instead(gemm, &op_FusedMatMul, bias);
    attr_set_int(layer, "transA", attr_int(gemm, "transA", 0));
    attr_set_int(layer, "transB", is_transposed);
    // C must broadcast to the result, whose rank is that of A.
    attr_set_int(layer, "rank",
                 bias ? MAX((int64_t)weight_behind(node_input(gemm, 2))->rank, 1) : 1);
    take_over(layer, gemm);
}

// As q @ k.transpose(-2, -1) does where it is not in a fused attention. Null for another value.
static Value *before_turning(const Value *factor, const Node *product) {
    const Node *transpose = made_only_by(factor, "Transpose", product);
    bool turns =
        transpose && swaps_last_axes(transpose) && !weight_behind(node_input(transpose, 0));
    return turns ? node_input(transpose, 0) : NULL;
}

// Codes are dequantised fastest in the order in which they lie, so the product undoes a Transpose.
static void make_matmul_layer(Node *matmul) {
    Value *weights = node_input(matmul, 1), *unturned = before_turning(weights, matmul);
    Node *layer = layer_instead(matmul, &op_FusedMatMul, NULL);
    const Literal *literal = constant_of(weights);
    const Quantization *codes = literal && literal->rank == 2 ? literal->quantization : NULL;
    const Literal *stored =
        codes && codes->axes[0].code_stride < codes->axes[codes->rank - 1].code_stride
            ? quantized_transposed(matmul->graph->model->arena, literal, (const int64_t[]){1, 0})
            : NULL;
    if (stored || unturned) {
        node_set_input(layer, LAYER_WEIGHTS,
                       stored ? initializer_derived(weights->graph, weights, "transposed", stored)
                              : factor_for(matmul, unturned, weights));
        attr_set_int(layer, "transB", 1);
    }
    take_over(layer, matmul);
}

void make_layer(Node *node) {
    if (node_is(node, "MatMul"))
        make_matmul_layer(node);
    else if (node_is(node, "Gemm"))
        make_gemm_layer(node);
    else if (node_is(node, "Conv") || node_is(node, "ConvTranspose"))
        make_conv_layer(node);
}

void absorb_transposed_weights(Node *node) {
    const Node *transpose =
        node_is(node, "MatMul") ? made_by(node_input(node, 1), "Transpose", node) : NULL;
    const Literal *weights = transpose ? weight_behind(node_input(transpose, 0)) : NULL;
    Ints perm = permutation_of(transpose);
    if (!weights || weights->rank != 2 ||
        (attr_find(transpose, "perm") && !(perm.count == 2 && perm.items[0] == 1)))
        return;
    Value *plain = factor_for(node, node_input(transpose, 0), node_input(node, 1));
    Node *layer = layer_instead(node, &op_FusedMatMul, NULL);
    node_set_input(layer, LAYER_WEIGHTS, plain);
    attr_set_int(layer, "transB", 1);
    take_over(layer, node);
}
