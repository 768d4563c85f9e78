// Takes out of the forward pass what stands in the way of fusions and gradients, and does nothing.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"

// The outer value that a branch only gives another shape; else null.
static Value *viewed_in(const Node *node, const char *branch) {
    Value *value = node_input(attr_graph(node, branch)->results, 0);
    while (value->graph != node->graph && value->producer && op_has(value->producer, OP_VIEW))
        value = node_input(value->producer, 0);
    return value->graph == node->graph && value->type.container == CONTAINER_TENSOR ? value : NULL;
}

// PyTorch's squeeze is an If where the size is unknown. It stays to give the shape.
static void unbranch_view(Node *node) {
    Value *source =
        node_is(node, "If") && node->output_count == 1 ? viewed_in(node, "then_branch") : NULL;
    if (!source || source != viewed_in(node, "else_branch"))
        return;
    Value *result = node->outputs[0];
    Node *shape = op_node_new(node->graph, node, "Shape", 1, 1);
    Node *reshape = op_node_new(node->graph, shape, "Reshape", 2, 1);
    node_set_input(shape, 0, node_interpose(node, 0, reshape, "branched"));
    node_set_output(shape, 0, value_derived(node->graph, result, "shape", tensor_type(DTYPE_I64)));
    node_set_input(reshape, 0, source);
    node_set_input(reshape, 1, shape->outputs[0]);
    attr_set_int(reshape, "allowzero", 1);
    shape->provenance = reshape->provenance = node->provenance;
}

void drop_copies(Model *model) {
    FOR_NODES(node, model->graph) {
        bool is_idle = node_is(node, "Dropout") && is_dropout_off(node) && !node_output(node, 1);
        if (is_idle || node_is(node, "Identity")) {
            value_replace_uses(node->outputs[0], node_input(node, 0));
            node_remove(node);
        } else {
            unbranch_view(node);
        }
    }
}
