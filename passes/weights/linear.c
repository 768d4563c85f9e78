#include "passes/weights/linear.h"

#include "ops/constant.h"
#include "ops/quantize/groups.h"

enum { MOST_STEPS = 32 };

static bool is_named(const Node *node, const char *const *names) {
    for (; node->def && *names; names++)
        if (same(node->op_type, *names))
            return true;
    return false;
}
#define IS_ONE_OF(node, ...) is_named(node, (const char *const[]){__VA_ARGS__, NULL})

// Follows the weight from its reader back to where it is stored. False if it is cut or reshaped.
static bool trace_weight(Linear *layer, const Value *value) {
    bool is_whole = true;
    for (; value != layer->weight->value; value = node_input(value->producer, 0)) {
        const Node *node = value->producer;
        if (node_is(node, "Transpose"))
            layer->is_transposed ^= !attr_find(node, "perm") || swaps_last_axes(node);
        else if (is_dequantizer(node) || is_quantizer(node))
            layer->is_quantized = true;
        else
            is_whole &= op_has(node, OP_CONVERTS) || node_is(node, "Identity");
    }
    return is_whole;
}

static Node *sole_user(const Value *value) {
    return value->uses && !value->uses->next ? value->uses->node : NULL;
}

// Dynamic quantisation spells a layer as DynamicQuantizeLinear, MatMulInteger, Cast and Mul.
static void find_float_ends(Linear *layer) {
    const Node *quantizer = node_input(layer->node, 0)->producer;
    const Node *cast = sole_user(layer->node->outputs[0]);
    const Node *scaling = cast && node_is(cast, "Cast") ? sole_user(cast->outputs[0]) : NULL;
    if (quantizer && node_is(quantizer, "DynamicQuantizeLinear") && scaling &&
        node_is(scaling, "Mul")) {
        layer->x = node_input(quantizer, 0);
        layer->y = scaling->outputs[0];
    }
}

static bool is_plain_product(const Node *node) {
    return IS_ONE_OF(node, "MatMul", "MatMulNBits") ||
           (IS_ONE_OF(node, "Gemm", "FusedMatMul") && !attr_int(node, "transA", 0) &&
            !attr_int(node, "transBatchA", 0) && attr_float(node, "alpha", 1) == 1);
}

Linear linear_at(const Catalog *catalog, const Use *reader) {
    Node *node = reader->node;
    Linear layer = {node, stored_behind(catalog, reader->value),
                    .is_convolution = IS_ONE_OF(node, "Conv", "FusedConv")};
    bool is_packed = IS_ONE_OF(node, "MatMulNBits");
    if (!layer.weight || !reads_as_factor(reader) ||
        !(layer.is_convolution || is_packed ||
          IS_ONE_OF(node, "MatMul", "Gemm", "FusedMatMul", "FusedGemm", "Einsum", "Attention",
                    "MatMulInteger")))
        return (Linear){0};
    const Literal *literal = layer.weight->literal;
    if (layer.is_convolution ? literal->rank < 3 : !is_packed && literal->rank != 2)
        return (Linear){0};
    layer.is_transposed = layer.is_convolution || attr_int(node, "transB", 0);
    layer.is_quantized = !dtype_in(literal->dtype, FLOATS);
    bool is_whole = trace_weight(&layer, reader->value) && use_index(reader) == 1;
    int64_t rows = literal->dims[0], columns = literal->count / rows;
    layer.inputs = is_packed ? attr_int(node, "K", 0) : layer.is_transposed ? columns : rows;
    layer.outputs = is_packed ? attr_int(node, "N", 0) : layer.is_transposed ? rows : columns;
    if (is_whole && is_plain_product(node)) {
        layer.x = node_input(node, 0);
        layer.y = node->outputs[0];
    } else if (is_whole && node_is(node, "MatMulInteger")) {
        find_float_ends(&layer);
    }
    return layer.inputs > 0 && layer.outputs > 0 ? layer : (Linear){0};
}

// ---- The output layer

// The one operand that comes from the data; null if there is none, or several.
static Value *sole_operand(const Layers *layers, const Node *node) {
    if (node_is(node, "If"))
        return node_input(attr_graph(node, "then_branch")->results, 0);
    if (!op_has(node, OP_ELEMENTWISE) && !node_is(node, "Concat"))
        return node_input(node, 0);
    Value *found = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node_input(node, i);
        const Node *integers = input && input->producer && node_is(input->producer, "Cast")
                                   ? node_input(input->producer, 0)->producer
                                   : NULL;
        if (integers && node_is(integers, "MatMulInteger"))
            return input; // the other is its scale
        if (!input || is_constant(layers, input) || !dtype_in(input->type.dtype, FLOATS))
            continue;
        if (found)
            return NULL;
        found = input;
    }
    return found;
}

static bool leaves_scores(const Node *node) {
    return op_has(node, OP_MOVES | OP_CONVERTS) || is_quantizer(node) || is_dequantizer(node) ||
           IS_ONE_OF(node, "Add", "Mul", "Div", "Softmax", "LogSoftmax", "Sigmoid", "Resize",
                     "Upsample", "GlobalAveragePool", "ReduceMean", "SoftmaxCrossEntropyLoss",
                     "NegativeLogLikelihoodLoss", "If");
}

static Value *with_bias(const Catalog *catalog, Value *sums) {
    Node *add = sole_user(sums);
    const Stored *bias = add && node_is(add, "Add")
                             ? stored_behind(catalog, node_input(add, node_input(add, 0) == sums))
                             : NULL;
    return bias ? add->outputs[0] : sums;
}

OutputLayer find_output_layer(const Catalog *catalog, const Layers *layers, Value *output) {
    OutputLayer found = {0};
    for (int i = 0; i < MOST_STEPS && output && output->producer; i++) {
        const Node *node = output->producer;
        found.layer = node->input_count > 1 ? linear_at(catalog, &node->inputs[1]) : (Linear){0};
        if (found.layer.node) {
            found.scores = with_bias(catalog, found.layer.y ? found.layer.y : output);
            found.has_activation |= attr_find(node, "activation") || IS_ONE_OF(node, "Attention");
            return found;
        }
        if ((op_class(node) == CLASS_ALLOW && !node_is(node, "Gather")) ||
            strstr(node->op_type, "Normalization"))
            break;
        found.has_activation |= !leaves_scores(node);
        output = sole_operand(layers, node);
    }
    return (OutputLayer){0};
}
