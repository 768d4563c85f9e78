// Nodes, graphs, functions and the model.
#include "onnx/write.h"

static char *value_name(const Value *value) {
    return (char *)(value ? value->name : "");
}

static char **input_names(Arena *arena, const Node *node) {
    char **names = NEW_ARRAY(arena, char *, node->input_count);
    for (size_t i = 0; i < node->input_count; i++)
        names[i] = value_name(node_input(node, i));
    return names;
}

static AttributeProto **write_attributes(Writer *writer, const Attribute *attributes, size_t count,
                                         bool hold_weights) {
    AttributeProto **protos = NEW_ARRAY(writer->arena, AttributeProto *, count);
    for (size_t i = 0; i < count; i++)
        protos[i] = write_attribute(writer, &attributes[i], hold_weights);
    return protos;
}

// What is now at the port where the node had this name when it was read.
static char *name_now(const NodeProto *now, const NodeProto *then, char *name) {
    for (size_t i = 0; name && i < MIN(now->n_input, then->n_input); i++)
        if (same(then->input[i], name))
            return now->input[i];
    for (size_t i = 0; name && i < MIN(now->n_output, then->n_output); i++)
        if (same(then->output[i], name))
            return now->output[i];
    return name;
}

// A sharding annotation must name one of its node's ports, where a cast may have stepped in.
static DevicesProto *write_devices(Arena *arena, const NodeProto *now, const NodeProto *then,
                                   const DevicesProto *origin) {
    DevicesProto *proto = message_from(arena, origin->base.descriptor, origin);
    proto->sharding_spec = NEW_ARRAY(arena, ShardingProto *, proto->n_sharding_spec);
    for (size_t i = 0; i < proto->n_sharding_spec; i++) {
        const ShardingProto *old = origin->sharding_spec[i];
        proto->sharding_spec[i] = message_from(arena, old->base.descriptor, old);
        proto->sharding_spec[i]->tensor_name = name_now(now, then, old->tensor_name);
    }
    return proto;
}

static NodeProto *write_node(Writer *writer, const Node *node) {
    NodeProto *proto = message_from(writer->arena, &ampc__node_proto__descriptor, node->origin);
    proto->name = updated_string(proto->name, node->name);
    proto->op_type = (char *)node->op_type;
    proto->domain = updated_domain(proto->domain, node->domain);
    proto->overload = updated_string(proto->overload, node->overload);
    proto->n_input = node->input_count;
    proto->input = input_names(writer->arena, node);
    proto->n_output = node->output_count;
    proto->output = NEW_ARRAY(writer->arena, char *, node->output_count);
    for (size_t i = 0; i < node->output_count; i++)
        proto->output[i] = value_name(node->outputs[i]);
    proto->n_attribute = node->attributes.count;
    proto->attribute = write_attributes(writer, node->attributes.items, node->attributes.count,
                                        node_is(node, "Constant"));
    const NodeProto *origin = node->origin;
    size_t count = origin ? origin->n_device_configurations : 0;
    proto->device_configurations = count ? NEW_ARRAY(writer->arena, DevicesProto *, count) : NULL;
    for (size_t i = 0; i < count; i++)
        proto->device_configurations[i] =
            write_devices(writer->arena, proto, origin, origin->device_configurations[i]);
    return proto;
}

static NodeProto **write_nodes(Writer *writer, const Graph *graph, size_t *count) {
    VEC(NodeProto *) protos = {0};
    FOR_NODES(node, graph)
        PUSH(writer->arena, protos, write_node(writer, node));
    *count = protos.count;
    return protos.items;
}

static void write_initializers(Writer *writer, const Graph *graph, GraphProto *proto) {
    size_t count = graph->initializers.count;
    proto->n_initializer = proto->n_sparse_initializer = 0;
    proto->initializer = NEW_ARRAY(writer->arena, TensorProto *, count);
    proto->sparse_initializer = NEW_ARRAY(writer->arena, SparseTensorProto *, count);
    for (size_t i = 0; i < count; i++) {
        const Value *value = graph->initializers.items[i];
        if (value->initializer->sparse_values)
            proto->sparse_initializer[proto->n_sparse_initializer++] =
                write_sparse_tensor(writer, value->initializer, value->name);
        else
            proto->initializer[proto->n_initializer++] =
                write_tensor(writer, value->initializer, value->name, true);
    }
}

GraphProto *write_graph(Writer *writer, const Graph *graph) {
    Arena *arena = writer->arena;
    GraphProto *proto = message_from(arena, &ampc__graph_proto__descriptor, graph->origin);
    // ONNX demands a name.
    proto->name =
        updated_string(proto->name, *graph->name || graph->origin ? graph->name : "graph");
    proto->node = write_nodes(writer, graph, &proto->n_node);
    write_initializers(writer, graph, proto);
    proto->n_input = graph->inputs.count;
    proto->input = write_declarations(arena, graph->inputs.items, proto->n_input);
    proto->n_output = graph->results->input_count;
    proto->output = write_declarations(arena, graph->outputs, proto->n_output);
    proto->n_value_info = graph->value_info.count;
    proto->value_info = write_declarations(arena, graph->value_info.items, proto->n_value_info);
    return proto;
}

static const OpsetProto *last_import(OpsetProto *const *imports, size_t count, const char *domain) {
    while (count-- > 0)
        if (same(canonical_domain(imports[count]->domain), domain))
            return imports[count];
    return NULL;
}

static OpsetProto *write_opset(Arena *arena, const OpsetProto *origin, const Opset *opset) {
    OpsetProto *proto = message_from(arena, &ampc__operator_set_id_proto__descriptor, origin);
    if (!origin)
        proto->domain = (char *)opset->domain;
    proto->has_version = true;
    proto->version = opset->version;
    return proto;
}

// Replaces a list of imports. It may name a domain more than once, as the IR's does not.
static void update_opsets(Arena *arena, OpsetProto ***imports, size_t *count,
                          const Opsets *opsets) {
    VEC(OpsetProto *) updated = {0};
    for (size_t i = 0; i < *count; i++) {
        OpsetProto *old = (*imports)[i];
        const Opset *opset = opset_find(opsets, canonical_domain(old->domain));
        if (!opset)
            continue;
        bool is_current = last_import(*imports, *count, opset->domain)->version == opset->version;
        PUSH(arena, updated, is_current ? old : write_opset(arena, old, opset));
    }
    for (size_t i = 0; i < opsets->count; i++)
        if (!last_import(*imports, *count, opsets->items[i].domain))
            PUSH(arena, updated, write_opset(arena, NULL, &opsets->items[i]));
    *imports = updated.items;
    *count = updated.count;
}

static FunctionProto *write_function(Writer *writer, const Function *function) {
    Arena *arena = writer->arena;
    const Graph *body = function->body;
    FunctionProto *proto = message_from(arena, &ampc__function_proto__descriptor, function->origin);
    proto->name = updated_string(proto->name, function->name);
    proto->domain = updated_domain(proto->domain, function->domain);
    proto->overload = updated_string(proto->overload, function->overload);
    update_opsets(arena, &proto->opset_import, &proto->n_opset_import, &function->opsets);
    if (body->initializers.count > 0)
        fail_as(STATUS_INTERNAL, "function '%s' has initializers", function->name);

    proto->n_input = body->inputs.count;
    proto->input = NEW_ARRAY(arena, char *, proto->n_input);
    for (size_t i = 0; i < proto->n_input; i++)
        proto->input[i] = value_name(body->inputs.items[i].value);
    proto->n_output = body->results->input_count;
    proto->output = input_names(arena, body->results);
    proto->node = write_nodes(writer, body, &proto->n_node);
    proto->n_value_info = body->value_info.count;
    proto->value_info = write_declarations(arena, body->value_info.items, proto->n_value_info);

    writer->keeps_inline = true;
    proto->n_attribute_proto = function->defaults.count;
    proto->attribute_proto =
        write_attributes(writer, function->defaults.items, proto->n_attribute_proto, false);
    writer->keeps_inline = false;
    return proto;
}

ModelProto *write_model(Writer *writer, const Model *model) {
    ModelProto *proto = message_from(writer->arena, &ampc__model_proto__descriptor, model->origin);
    proto->has_ir_version = true;
    proto->ir_version = model->ir_version;
    update_opsets(writer->arena, &proto->opset_import, &proto->n_opset_import, &model->opsets);
    proto->graph = write_graph(writer, model->graph);
    proto->n_functions = model->functions.count;
    proto->functions = NEW_ARRAY(writer->arena, FunctionProto *, proto->n_functions);
    for (size_t i = 0; i < proto->n_functions; i++)
        proto->functions[i] = write_function(writer, &model->functions.items[i]);
    return proto;
}
