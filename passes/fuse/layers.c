// Making layers (ops/fused/fused.h) of products and convolutions by constant weights. What is
// malformed stays as it is, for its own operator to refuse.
#include "ops/product/strip.h"
#include "passes/fuse/fuse.h"

// With fewer, most of a panel would be padding.
enum { FEWEST_CHANNELS = 4 };

static Ints weight_dims(const Node *layer) {
    return attr_ints(layer, "weight_dims");
}

int64_t layer_channels(const Node *layer) {
    return weight_dims(layer).items[layer->def == &op_FusedMatMul];
}

int layer_least_rank(const Node *layer) {
    return layer->def == &op_FusedMatMul ? (int)attr_int(layer, "rank", 1)
                                         : (int)weight_dims(layer).count;
}

// The node's second input, if it is one that a layer can take.
static const Literal *weights_of(const Node *node) {
    const Literal *weights = constant_of(node_input(node, 1));
    bool is_fp32 = node_input(node, 0)->type.dtype == DTYPE_F32;
    return weights && weights->count > 0 && is_fp32 ? weights : NULL;
}

static Node *layer_new(Node *old, const OpDef *def, const int64_t *dims, size_t rank) {
    Node *layer = node_instead(old, def, LAYER_INPUTS);
    node_set_input(layer, LAYER_WEIGHTS, node_input(old, 1));
    attr_set_ints(layer, "weight_dims", dims, rank);
    return layer;
}

const OpDef *conv_layer_for(const Node *conv) {
    const Literal *weights = weights_of(conv), *bias = constant_of(node_input(conv, 2));
    if (!weights || weights->rank < 3 || weights->rank > 4 || weights->dims[0] < FEWEST_CHANNELS)
        return NULL;
    if (node_input(conv, 2) && !(bias && bias->rank == 1 && bias->count == weights->dims[0]))
        return NULL;
    int64_t groups = attr_int(conv, "group", 1);
    if (groups == weights->dims[0] && weights->dims[1] == 1)
        return groups >= best_strip_kernel()->panel_width ? &op_FusedDepthwiseConv : NULL;
    return groups == 1 ? &op_FusedConv : NULL;
}

Node *conv_layer_new(Node *conv, const OpDef *def) {
    const Literal *weights = weights_of(conv);
    Node *layer = layer_new(conv, def, weights->dims, weights->rank);
    copy_attributes(layer, conv);
    node_set_input(layer, LAYER_BIAS, node_input(conv, 2));
    return layer;
}

// Alpha and beta become the scale and the bias. Returns false if C is not a row of constants.
static bool take_gemm_parameters(const Node *gemm, int64_t columns, Value **scale, Value **bias) {
    Arena *scratch = scratch_arena();
    float *row = vector_of(scratch, node_input(gemm, 2), columns, 2);
    float alpha = attr_float(gemm, "alpha", 1), beta = attr_float(gemm, "beta", 1);
    bool is_row = row || !node_input(gemm, 2);
    if (row && beta != 0) {
        for (int64_t i = 0; i < columns; i++)
            row[i] *= beta;
        *bias = vector_constant(gemm->outputs[0], gemm->graph, "bias", row, columns);
    }
    if (is_row && alpha != 1) {
        row = NEW_ARRAY(scratch, float, columns);
        for (int64_t i = 0; i < columns; i++)
            row[i] = alpha;
        *scale = vector_constant(gemm->outputs[0], gemm->graph, "scale", row, columns);
    }
    arena_free(scratch);
    return is_row;
}

void make_matrix_layer(Node *node) {
    bool is_gemm = node_is(node, "Gemm") && !attr_int(node, "transA", 0);
    const Literal *weights = is_gemm || node_is(node, "MatMul") ? weights_of(node) : NULL;
    if (!weights || weights->rank != 2)
        return;
    bool is_turned = is_gemm && attr_int(node, "transB", 0);
    int64_t dims[] = {weights->dims[is_turned], weights->dims[!is_turned]};
    Value *scale = NULL, *bias = NULL;
    if (dims[1] < FEWEST_CHANNELS ||
        (is_gemm && !take_gemm_parameters(node, dims[1], &scale, &bias)))
        return;
    Node *layer = layer_new(node, &op_FusedMatMul, dims, 2);
    attr_set_int(layer, "transB", is_turned);
    if (is_gemm)
        attr_set_int(layer, "rank", 2);
    node_set_input(layer, LAYER_X, node_input(node, 0));
    node_set_input(layer, LAYER_SCALE, scale);
    node_set_input(layer, LAYER_BIAS, bias);
    take_over(layer, node);
}
