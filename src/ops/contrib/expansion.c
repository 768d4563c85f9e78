#include "ops/contrib/expansion.h"

#include "ir/edit.h"
#include "ir/verify.h"

// `check` pairs the parts of two models by these names. Casts differ there, so they do not count.
static Value *value_for(Expansion *e, const char *role, DType dtype) {
    Model *model = e->node->graph->model;
    e->values += !same(role, "Cast");
    const char *name = arena_format(model->arena, "%s/%s_%d", node_label(e->node), role, e->values);
    Value *value = value_new(e->node->graph, fresh_name(model, name));
    value->type = tensor_type(dtype);
    return value;
}

static DType result_type(const Node *part) {
    const Schema *schema = part->schema;
    int variable = schema_variable(schema->outputs, 0);
    for (size_t i = 0; i < part->input_count; i++)
        if (node_input(part, i) && schema_variable(schema->inputs, i) == variable)
            return node_input(part, i)->type.dtype;
    DType sole = variable_sole_dtype(&schema->variables[variable]);
    return sole ? sole : node_input(part, 0)->type.dtype;
}

Value *add_part(Expansion *e, const OpDef *def, Value *const *inputs, size_t count) {
    while (count > 1 && !inputs[count - 1])
        count--;
    Node *part = def_node_new(e->node->graph, e->node->previous, def, count, 1);
    part->name = node_label(e->node);
    part->call = e->node;
    part->provenance = e->node->provenance;
    for (size_t i = 0; i < count; i++)
        node_set_input(part, i, inputs[i]);
    node_set_output(part, 0, value_for(e, def->name, result_type(part)));
    return part->outputs[0];
}

Value *next_result(Expansion *e, Value *first, size_t k) {
    Node *part = first->producer;
    node_set_output(part, k, value_for(e, part->op_type, first->type.dtype));
    return part->outputs[k];
}

Value *with_like_attributes(const Expansion *e, Value *value) {
    for (size_t i = 0; i < e->node->attributes.count; i++)
        if (schema_has_attribute(value->producer->schema, e->node->attributes.items[i].name))
            attr_set(value->producer, e->node->attributes.items[i]);
    return value;
}

Value *part_cast(Expansion *e, Value *value, DType dtype) {
    if (!value || value->type.dtype == dtype)
        return value;
    return with_type(with_int(PART(e, "Cast", value), "to", dtype), dtype);
}

Value *part_constant(Expansion *e, DType dtype, Shape shape, const void *elements) {
    Graph *graph = e->node->graph;
    Value *value = value_for(e, "constant", dtype);
    graph_add_initializer(
        graph, value,
        literal_new(graph->model->arena, dtype, (size_t)shape.rank, shape.dims, elements));
    return value;
}

Value *part_scalar(Expansion *e, DType dtype, double number) {
    double element; // as large and as aligned as any
    convert_elements(dtype, &element, DTYPE_F64, &number, 1);
    return part_constant(e, dtype, (Shape){0}, &element);
}

Value *part_plus(Expansion *e, Value *a, Value *b) {
    return b ? PART(e, "Add", a, b) : a;
}

Value *part_size(Expansion *e, Value *value, int64_t axis) {
    return PART(e, "Gather", PART(e, "Shape", value), PART_INTS(e, axis));
}

Value *part_count_to(Expansion *e, Value *size) {
    return PART(e, "Range", part_scalar(e, DTYPE_I64, 0), PART(e, "Squeeze", size),
                part_scalar(e, DTYPE_I64, 1));
}

Value *part_reshape(Expansion *e, Value *value, Value *const *sizes, size_t count) {
    Value *shape = with_int(add_part(e, op_find("", "Concat"), sizes, count), "axis", 0);
    return with_int(PART(e, "Reshape", value, shape), "allowzero", 1);
}

Value *part_pick(Expansion *e, Value *value, int64_t axis, int64_t index) {
    return with_int(PART(e, "Gather", value, part_scalar(e, DTYPE_I64, (double)index)), "axis",
                    axis);
}

void part_split_in_three(Expansion *e, Value *value, Value *sizes, Value *thirds[3]) {
    thirds[0] = with_int(PART(e, "Split", value, sizes), "axis", -1);
    if (!sizes)
        with_int(thirds[0], "num_outputs", 3);
    for (size_t k = 1; k < 3; k++)
        thirds[k] = next_result(e, thirds[0], k);
}

// The node's output keeps its identity, so that what was measured or named for it still holds.
void hand_over(Expansion *e, size_t k) {
    Value *output = e->node->outputs[k], *result = part_cast(e, e->y[k], output->type.dtype);
    if (!result->producer || result->producer->call != e->node)
        result = PART(e, "Identity", result);
    Node *part = result->producer;
    size_t position = 0;
    while (part->outputs[position] != result)
        position++;
    node_set_output(part, position, output);
    value_replace_uses(result, output);
}

Expansion *lasting_parts_for(Node *node) {
    enum { PAST_ITS_EXPANSION = 100 }; // so that no name is also one of that
    Arena *arena = node->graph->model->arena;
    Expansion e = {node, .y = NEW_ARRAY(arena, Value *, node->output_count),
                   .values = PAST_ITS_EXPANSION};
    return arena_copy(arena, &e, 1, sizeof e);
}

void keep_parts(const Expansion *e) {
    for (Node *part = e->node->previous; part && part->call == e->node; part = part->previous) {
        part->call = e->node->call;
        part->name = fresh_name(part->graph->model, arena_format(part->graph->model->arena, "%s/%s",
                                                                 part->name, part->op_type));
    }
}
