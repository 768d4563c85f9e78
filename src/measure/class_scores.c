// Where the largest element lies matters for class scores, and means nothing for a hidden state or
// a cache. ONNX does not mark them, so this goes by an output's name and by what makes it.
#include "measure/difference.h"
#include "ops/constant.h"
#include "ops/op.h"

static const char SCORE_WORDS[] = "logit prob score class";
static const char OTHER_WORDS[] =
    "hidden embed feature pool state present past cache box attention attn key value";

// The node that computes the value, before its bias, casts and reshapes.
static const Node *maker_of(const Value *value) {
    const Node *node = value->producer;
    while (node && (op_has(node, OP_VIEW | OP_CONVERTS) || node_is(node, "Add"))) {
        bool is_add = node_is(node, "Add");
        bool leads_with_bias = is_add && value_literal_behind(node_input(node, 0));
        if (is_add && !leads_with_bias && !value_literal_behind(node_input(node, 1)))
            break;
        node = node_input(node, leads_with_bias)->producer;
    }
    return node;
}

bool holds_class_scores(const Declaration *output) {
    const char *name = output->value->name;
    if (mentions(name, OTHER_WORDS))
        return false;
    if (mentions(name, SCORE_WORDS))
        return true;
    const Node *node = maker_of(output->value);
    if (!node)
        return false;
    bool is_layer = (node_is(node, "Gemm") || node_is(node, "MatMul") || node_is(node, "Conv")) &&
                    value_literal_behind(node_input(node, 1));
    return node_is(node, "Softmax") || node_is(node, "LogSoftmax") ||
           (is_layer && output->rank == 2);
}
