#include "ops/build.h"

#include "ir/edit.h"
#include "ir/schema.h"
#include "ops/op.h"

Node *op_node_new(Graph *graph, Node *previous, const char *op_type, size_t inputs,
                  size_t outputs) {
    Node *node = node_new(graph, previous, op_type, inputs, outputs);
    node->schema = schema_find("", op_type, opset_version(&graph->model->opsets, ""));
    node->def = op_find("", op_type);
    return node;
}

Node *private_node_new(Graph *graph, Node *previous, const OpDef *def, size_t inputs,
                       size_t outputs) {
    Node *node = node_new(graph, previous, def->name, inputs, outputs);
    node->def = def;
    return node;
}

void redefine_node(Node *node, const OpDef *def) {
    node->op_type = def->name;
    node->def = def;
    node->schema = NULL;
}

Node *cast_new(Graph *graph, Node *previous, Value *value, DType dtype) {
    Node *cast = op_node_new(graph, previous, "Cast", 1, 1);
    attr_set_int(cast, "to", dtype);
    node_set_input(cast, 0, value);
    node_set_output(cast, 0, value_derived(graph, value, dtype_name(dtype), tensor_type(dtype)));
    return cast;
}
