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

Node *def_node_new(Graph *graph, Node *previous, const OpDef *def, size_t inputs, size_t outputs) {
    Node *node = node_new(graph, previous, def->name, inputs, outputs);
    redefine_node(node, def);
    return node;
}

void redefine_node(Node *node, const OpDef *def) {
    int64_t opset = opset_version(&node->graph->model->opsets, "");
    node->def = def;
    node->schema = def->schema ? def->schema : schema_find(op_domain(def), def->name, opset);
    node->domain = node->schema->domain;
    node->op_type = def->name;
    node->mixes_floats = def->traits & OP_ANY_FLOATS;
}

Node *cast_new(Graph *graph, Node *previous, Value *value, DType dtype) {
    Node *cast = op_node_new(graph, previous, "Cast", 1, 1);
    attr_set_int(cast, "to", dtype);
    node_set_input(cast, 0, value);
    node_set_output(cast, 0, value_derived(graph, value, dtype_name(dtype), tensor_type(dtype)));
    return cast;
}

Value *with_int(Value *value, const char *name, int64_t setting) {
    attr_set_int(value->producer, name, setting);
    return value;
}

Value *with_ints(Value *value, const char *name, Ints setting) {
    attr_set_ints(value->producer, name, setting.items, setting.count);
    return value;
}

Value *with_float(Value *value, const char *name, float setting) {
    attr_set_float(value->producer, name, setting);
    return value;
}

Value *with_type(Value *value, DType dtype) {
    value->type.dtype = dtype;
    return value;
}
