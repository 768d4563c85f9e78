// The edits that adapters are made of. A node's results keep their names and their users.
#include <inttypes.h>

#include "ops/build.h"
#include "ops/constant.h"
#include "ops/tensor.h"
#include "passes/raise_opset/raise.h"

enum { CAST_LIKE_OPSET = 15, ALLOW_ZERO_OPSET = 14 };

void fail_to_express(const Node *node, const char *what) {
    fail_as(STATUS_UNSUPPORTED, "%s cannot be expressed in opset %" PRId64 " or later", what,
            opset_version(&node->graph->model->opsets, ""));
}

const Literal *fixed_literal(const Value *value) {
    return value && !value->is_input ? value_literal(value) : NULL;
}

static const char *name_for(const Node *user, const char *role) {
    return arena_format(user->graph->model->arena, "%s_%s", node_output_name(user), role);
}

Value *constant_before(Node *user, const char *role, DType dtype, size_t rank, size_t count,
                       const void *elements) {
    int64_t length = (int64_t)count;
    const Literal *literal = literal_new(user->graph->model->arena, dtype, rank, &length, elements);
    return constant_new(user->graph, user->previous, name_for(user, role), literal);
}

static void require_cast_like(const Raise *raise, const Value *like) {
    if (raise->target < CAST_LIKE_OPSET)
        fail_as(STATUS_UNSUPPORTED,
                "the type of '%s' is unknown: declare it, or raise to opset %d or later",
                like->name, CAST_LIKE_OPSET);
}

Value *scalar_before(const Raise *raise, Node *user, const char *role, float number) {
    Value *like = node_input(user, 0);
    if (dtype_in(like->type.dtype, RUNNABLE)) {
        double element; // as large and as aligned as any
        convert_elements(like->type.dtype, &element, DTYPE_F32, &number, 1);
        return constant_before(user, role, like->type.dtype, 0, 1, &element);
    }
    require_cast_like(raise, like);
    Value *wide = constant_before(user, role, DTYPE_F32, 0, 1, &number);
    Value *scalar = insert_before(user, "CastLike", role, wide, like)->outputs[0];
    scalar->type = like->type;
    return scalar;
}

static void remove_constant(Value *value) {
    if (value->producer)
        node_remove(value->producer);
    value->initializer = NULL;
    graph_prune_values(value->graph);
}

void replace_input(Node *node, size_t i, Value *value) {
    Value *old = node_input(node, i);
    node_set_input(node, i, value);
    while (node->input_count && !node_input(node, node->input_count - 1))
        node_truncate_inputs(node, node->input_count - 1);
    if (fixed_literal(old) && !old->uses)
        remove_constant(old);
}

Node *insert_before(Node *user, const char *op_type, const char *role, Value *first,
                    Value *second) {
    Graph *graph = user->graph;
    Node *node = op_node_new(graph, user->previous, op_type, second ? 2 : 1, 1);
    node_set_input(node, 0, first);
    if (second)
        node_set_input(node, 1, second);
    node_set_output(node, 0, value_new(graph, fresh_name(graph->model, name_for(user, role))));
    node->outputs[0]->type = first->type;
    return node;
}

static Node *insert_after(Node *node, size_t i, const char *op_type, const char *role) {
    Node *after = op_node_new(node->graph, node, op_type, 1, 1);
    node_interpose(node, i, after, role);
    return after;
}

void cast_output_back(const Raise *raise, Node *node, size_t i, DType dtype, Value *like) {
    if (like->type.dtype) {
        attr_set_int(insert_after(node, i, "Cast", dtype_name(dtype)), "to", like->type.dtype);
    } else {
        require_cast_like(raise, like);
        node_set_input(insert_after(node, i, "CastLike", dtype_name(dtype)), 1, like);
    }
    node->outputs[i]->type = tensor_type(dtype);
}

void restore_shape_after(const Raise *raise, Node *node) {
    Value *shape = insert_before(node, "Shape", "shape", node_input(node, 0), NULL)->outputs[0];
    shape->type = tensor_type(DTYPE_I64);
    Node *reshape = insert_after(node, 0, "Reshape", "flat");
    node_set_input(reshape, 1, shape);
    if (raise->target >= ALLOW_ZERO_OPSET)
        attr_set_int(reshape, "allowzero", 1);
}
