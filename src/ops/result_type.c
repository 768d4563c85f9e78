#include "ops/op.h"

Type op_stated_type(const Node *node) {
    const char *name = node->def ? node->def->result.attribute : NULL;
    const Attribute *attribute = name ? attr_find(node, name) : NULL;
    if (!attribute)
        return UNKNOWN_TYPE;
    if (attribute->kind == ATTR_TYPE && attribute->count)
        return *attribute->type;
    if (attribute->kind == ATTR_TENSOR)
        return tensor_type(attr_tensor(node, name)->dtype);
    return tensor_type(dtype_from_onnx(attr_int(node, name, 0)));
}

void op_state_dtype(Node *node, DType dtype) {
    const ResultType *rule = &node->def->result;
    if (!rule->is_tensor) {
        attr_set_int(node, rule->attribute, dtype);
        return;
    }
    Arena *arena = node->graph->model->arena;
    const Literal *old = attr_tensor(node, rule->attribute);
    if (!old)
        old = literal_new(arena, DTYPE_F32, 1, (int64_t[]){1}, (float[]){0});
    attr_set_tensor(node, rule->attribute, literal_retyped(arena, old, dtype));
}
