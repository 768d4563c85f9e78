#include "ops/constant.h"

#include <math.h>

#include "ir/edit.h"
#include "ops/build.h"
#include "ops/op.h"

const OpDef op_Constant = {"Constant", .precision = CLASS_FOLLOW};

static Literal attribute_as_literal(const Attribute *attribute) {
    bool is_list = attribute->kind >= ATTR_FLOATS;
    Literal literal = {.rank = is_list, .count = (int64_t)attribute->count};
    switch (attribute->kind) {
    case ATTR_FLOAT:
    case ATTR_FLOATS:
        literal.dtype = DTYPE_F32;
        literal.bytes.data = (const uint8_t *)attribute->floats;
        break;
    case ATTR_INT:
    case ATTR_INTS:
        literal.dtype = DTYPE_I64;
        literal.bytes.data = (const uint8_t *)attribute->ints;
        break;
    case ATTR_STRING:
    case ATTR_STRINGS:
        literal.dtype = DTYPE_STRING;
        break;
    default:
        fail("attribute '%s' is not a constant's value", attribute->name);
    }
    literal.held_as = literal.dtype;
    literal.bytes.size = literal_size(&literal);
    return literal;
}

const Literal *value_literal(const Value *value) {
    const Node *node = value->producer;
    if (!node || !node_is(node, "Constant"))
        return value->initializer;
    if (node->attributes.count != 1)
        fail("Constant '%s' must have exactly one attribute, its value", value->name);
    const Attribute *attribute = &node->attributes.items[0];
    if (attribute->reference) // in a function, each call brings its own
        return NULL;
    if (attribute->kind == ATTR_TENSOR || attribute->kind == ATTR_SPARSE_TENSOR)
        return attribute->tensors[0];
    Literal *literal = NEW(value->graph->model->arena, Literal);
    *literal = attribute_as_literal(attribute);
    literal->dims = &literal->count;
    return literal;
}

const Literal *stored_literal(const Value *value) {
    const Node *node = value->producer;
    return node && node_is(node, "ConstantOfShape") ? attr_tensor(node, "value")
                                                    : value_literal(value);
}

const Value *before_rearranging(const Value *value) {
    // Real chains are far shorter. The bound keeps a pass that asks at every node linear.
    enum { LONGEST_CHAIN = 32 };
    for (int i = 0; i < LONGEST_CHAIN && value->producer &&
                    op_has(value->producer, OP_REARRANGES | OP_CONVERTS);
         i++)
        value = node_input(value->producer, 0);
    return value;
}

const Literal *value_literal_behind(const Value *value) {
    return value_literal(before_rearranging(value));
}

float scalar_behind(const Value *value) {
    const Literal *literal = value ? value_literal_behind(value) : NULL;
    float scalar = NAN;
    if (literal && literal->count == 1 && !literal->sparse_values &&
        dtype_in(literal->dtype, RUNNABLE)) {
        uint64_t stored = 0;
        literal_read(literal, 0, 1, &stored);
        convert_elements(DTYPE_F32, &scalar, literal->dtype, &stored, 1);
    }
    return scalar;
}

const Literal *constant_of(const Value *value) {
    const Literal *literal = value && !value->is_input ? value->initializer : NULL;
    return literal && !literal->sparse_values ? literal : NULL;
}

Value *before_casts(const Value *value) {
    while (value && value->producer && is_precision_cast(value->producer) &&
           node_input(value->producer, 0)->graph == value->graph)
        value = node_input(value->producer, 0);
    return (Value *)value;
}

const Literal *weight_behind(const Value *value) {
    value = before_casts(value);
    return value && value->trained ? value->trained : constant_of(value);
}

void value_set_literal(Value *value, const Literal *literal) {
    value->type = tensor_type(literal->dtype);
    Node *node = value->producer;
    if (!node) {
        value->initializer = literal;
        return;
    }
    const char *name = literal->sparse_values ? "sparse_value" : "value";
    if (!attr_find(node, name))
        node->attributes.count = 0;
    attr_set_tensor(node, name, literal);
}

Value *constant_new(Graph *graph, Node *previous, const char *name, const Literal *literal) {
    Node *node = op_node_new(graph, previous, "Constant", 0, 1);
    node_set_output(node, 0, value_new(graph, fresh_name(graph->model, name)));
    value_set_literal(node->outputs[0], literal);
    return node->outputs[0];
}

bool literal_looks_learned(const Literal *literal) {
    if (!literal || literal->count < 256)
        return false;
    int long_axes = 0;
    for (size_t axis = 0; axis < literal->rank; axis++)
        long_axes += literal->dims[axis] > 1;
    return long_axes >= 2;
}

bool lists_weights_as_inputs(const Model *model) {
    bool any = model->ir_version < 4;
    for (size_t i = 0; model->ir_version >= 4 && i < model->graph->initializers.count; i++) {
        const Value *value = model->graph->initializers.items[i];
        if (literal_looks_learned(value->initializer) && !value->is_input)
            return false;
        any |= literal_looks_learned(value->initializer);
    }
    return any;
}

bool default_is_weight(const Value *input, bool lists_weights) {
    return input->initializer && lists_weights &&
           (input->initializer->count > 1 || input->graph->model->ir_version < 4);
}
