#include "passes/autodiff/new_weights.h"

#include <math.h>

#include "ir/edit.h"
#include "ops/random/generator.h"

void add_weight(Value *value, const Literal *literal) {
    graph_add_initializer(value->graph, value, literal);
    if (value->graph->model->ir_version >= 4) // before which every initializer must be an input
        return;
    Dim *dims = NEW_ARRAY(value->graph->model->arena, Dim, literal->rank);
    for (size_t axis = 0; axis < literal->rank; axis++)
        dims[axis].size = literal->dims[axis];
    graph_add_input(value->graph, (Declaration){value, value->type, (int)literal->rank, dims});
}

Value *fresh_weight(Graph *graph, const char *name, DType dtype, Shape shape, int64_t inputs,
                    int64_t seed) {
    Arena *arena = graph->model->arena;
    Literal *literal = literal_without_data(arena, dtype, (size_t)shape.rank, shape.dims);
    uint8_t *bytes = arena_array(arena, 1, literal_size(literal));
    literal->bytes = (Bytes){bytes, literal_size(literal)};
    Stream stream = stream_of_seed((uint64_t)seed);
    for (const char *letter = name; *letter; letter++)
        stream = stream_of_seed(stream.key + (unsigned char)*letter);
    for (int64_t first = 0; inputs && first < literal->count; first += BLOCK_SIZE) {
        double numbers[BLOCK_SIZE];
        int64_t count = MIN(literal->count - first, BLOCK_SIZE);
        stream_draw(stream, first, count, numbers);
        for (int64_t i = 0; i < count; i++)
            numbers[i] = (2 * numbers[i] - 1) / sqrt((double)inputs);
        convert_elements(dtype, bytes + (size_t)first * dtype_size(dtype), DTYPE_F64, numbers,
                         count);
    }
    Value *value = value_new(graph, name);
    add_weight(value, literal);
    return value;
}

void reserve_node_names(Model *model) {
    FOR_ALL_NODES(node, model->graph)
        if (strchr(node->name, '/'))
            reserve_name(model, node->name);
}

static const char *name_for(const Builder *builder, const char *role) {
    Model *model = builder->graph->model;
    return fresh_name(model, arena_format(model->arena, "%s/%s", builder->prefix, role));
}

Value *build_node(Builder *builder, const char *op_type, Value *const *inputs, size_t count) {
    Node *node = builder->last = op_node_new(builder->graph, builder->last, op_type, count, 1);
    for (size_t i = 0; i < count; i++)
        node_set_input(node, i, inputs[i]);
    node_set_output(node, 0, value_new(builder->graph, name_for(builder, op_type)));
    node->name = node->outputs[0]->name;
    node->outputs[0]->type = inputs[0]->type;
    return node->outputs[0];
}

Value *build_cast(Builder *builder, Value *value, DType dtype) {
    if (value->type.dtype == dtype)
        return value;
    return with_type(with_int(BUILD(builder, "Cast", value), "to", dtype), dtype);
}

Value *build_constant(Builder *builder, DType dtype, Shape shape, const void *elements) {
    Model *model = builder->graph->model;
    Value *value = value_new(model->graph, name_for(builder, "constant"));
    add_weight(value, literal_new(model->arena, dtype, (size_t)shape.rank, shape.dims, elements));
    return value;
}

Value *build_reshape(Builder *builder, Value *value, Shape shape) {
    return BUILD(builder, "Reshape", value,
                 build_constant(builder, DTYPE_I64, SHAPE(shape.rank), shape.dims));
}
