// Attributes, with the tensors and subgraphs in them.
#include "ir/attribute.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "onnx/read.h"

static bool has_value_of_kind(const AttributeProto *proto, AttrKind kind) {
    const bool present[ATTR_TYPES + 1] = {
        [ATTR_FLOAT] = proto->has_f,
        [ATTR_INT] = proto->has_i,
        [ATTR_STRING] = proto->has_s,
        [ATTR_TENSOR] = proto->t != NULL,
        [ATTR_GRAPH] = proto->g != NULL,
        [ATTR_FLOATS] = proto->n_floats > 0,
        [ATTR_INTS] = proto->n_ints > 0,
        [ATTR_STRINGS] = proto->n_strings > 0,
        [ATTR_TENSORS] = proto->n_tensors > 0,
        [ATTR_GRAPHS] = proto->n_graphs > 0,
        [ATTR_SPARSE_TENSOR] = proto->sparse_tensor != NULL,
        [ATTR_SPARSE_TENSORS] = proto->n_sparse_tensors > 0,
        [ATTR_TYPE] = proto->tp != NULL,
    };
    return present[kind];
}

AttrKind read_attribute_kind(const AttributeProto *proto) {
    if (proto->type < 0 || proto->type > ATTR_TYPES)
        fail_as(STATUS_UNSUPPORTED, "its type %d is not one that ampc knows", proto->type);
    if (proto->type != ATTR_UNDEFINED)
        return (AttrKind)proto->type;
    for (AttrKind kind = ATTR_FLOAT; kind <= ATTR_TYPES; kind++)
        if (has_value_of_kind(proto, kind))
            return kind;
    return ATTR_UNDEFINED;
}

// Stray numbers pass through unread. A stray tensor or graph could not: it may hold payloads.
static void refuse_stray_values(const Attribute *attribute, const AttributeProto *proto) {
    for (Attribute other = {.kind = ATTR_FLOAT}; other.kind <= ATTR_TYPES; other.kind++)
        if ((attribute_holds_tensors(&other) || attribute_holds_graphs(&other)) &&
            (other.kind != attribute->kind || attribute->reference) &&
            has_value_of_kind(proto, other.kind))
            fail("it holds a value that its type does not call for");
}

static void read_strings(Arena *arena, Attribute *attribute, const ProtobufCBinaryData *protos,
                         size_t count) {
    Bytes *strings = NEW_ARRAY(arena, Bytes, count);
    for (size_t i = 0; i < count; i++) {
        const char *text = arena_string(arena, (const char *)protos[i].data, protos[i].len);
        strings[i] = (Bytes){(const uint8_t *)text, protos[i].len};
    }
    attribute->strings = strings;
    attribute->count = count;
}

// Reads the list that the attribute's kind has.
static void read_tensors(Source *source, Attribute *attribute, TensorProto *const *dense,
                         SparseTensorProto *const *sparse, size_t count) {
    const Literal **tensors = NEW_ARRAY(source->arena, const Literal *, count);
    bool is_sparse =
        attribute->kind == ATTR_SPARSE_TENSOR || attribute->kind == ATTR_SPARSE_TENSORS;
    for (size_t i = 0; i < count; i++)
        tensors[i] =
            is_sparse ? read_sparse_tensor(source, sparse[i]) : read_tensor(source, dense[i]);
    attribute->tensors = tensors;
    attribute->count = count;
}

static void read_graphs(const Scope *outer, Attribute *attribute, GraphProto *const *protos,
                        size_t count) {
    check_graph_depth(outer->depth + 1);
    Graph **graphs = NEW_ARRAY(outer->source->arena, Graph *, count);
    for (size_t i = 0; i < count; i++) {
        graphs[i] = graph_new(outer->graph->model, "");
        Scope scope = {outer->source, graphs[i],        outer,
                       {0},           outer->depth + 1, outer->is_in_function};
        read_graph(&scope, protos[i]);
    }
    attribute->graphs = graphs;
    attribute->count = count;
}

static void read_value(const Scope *scope, Attribute *attribute, const AttributeProto *proto) {
    Source *source = scope->source;
    AttrKind kind = attribute->kind;
    // Writers may omit a number that is zero or a string that is empty, but not a message.
    bool is_message = kind == ATTR_TENSOR || kind == ATTR_GRAPH || kind == ATTR_SPARSE_TENSOR ||
                      kind == ATTR_TYPE;
    if (is_message && !has_value_of_kind(proto, kind))
        fail("it has no value");
    switch (kind) {
    case ATTR_FLOAT:
    case ATTR_FLOATS:
        attribute->count = kind == ATTR_FLOAT ? 1 : proto->n_floats;
        attribute->floats = kind == ATTR_FLOATS && proto->floats ? proto->floats : &proto->f;
        break;
    case ATTR_INT:
    case ATTR_INTS:
        attribute->count = kind == ATTR_INT ? 1 : proto->n_ints;
        attribute->ints = kind == ATTR_INTS && proto->ints ? proto->ints : &proto->i;
        break;
    case ATTR_STRING:
        read_strings(source->arena, attribute, &proto->s, 1);
        break;
    case ATTR_STRINGS:
        read_strings(source->arena, attribute, proto->strings, proto->n_strings);
        break;
    case ATTR_TENSOR:
        read_tensors(source, attribute, &proto->t, NULL, 1);
        break;
    case ATTR_TENSORS:
        read_tensors(source, attribute, proto->tensors, NULL, proto->n_tensors);
        break;
    case ATTR_SPARSE_TENSOR:
        read_tensors(source, attribute, NULL, &proto->sparse_tensor, 1);
        break;
    case ATTR_SPARSE_TENSORS:
        read_tensors(source, attribute, NULL, proto->sparse_tensors, proto->n_sparse_tensors);
        break;
    case ATTR_GRAPH:
        read_graphs(scope, attribute, &proto->g, 1);
        break;
    case ATTR_GRAPHS:
        read_graphs(scope, attribute, proto->graphs, proto->n_graphs);
        break;
    case ATTR_TYPE: {
        Type type = read_type(proto->tp);
        attribute->type = arena_copy(source->arena, &type, 1, sizeof type);
        attribute->count = 1;
        break;
    }
    case ATTR_TYPES:
    case ATTR_UNDEFINED:
        break;
    }
}

Attribute read_attribute(const Scope *scope, const AttributeProto *proto) {
    if (!*or_empty(proto->name))
        fail("an attribute has no name");
    Subject subject;
    subject_open_named(&subject, "attribute", proto->name);
    Attribute attribute = {proto->name, read_attribute_kind(proto), .origin = proto};
    if (*or_empty(proto->ref_attr_name))
        attribute.reference = proto->ref_attr_name;
    if (attribute.reference && !scope->is_in_function)
        fail("it refers to '%s' outside any function's body", attribute.reference);
    refuse_stray_values(&attribute, proto);
    if (!attribute.reference)
        read_value(scope, &attribute, proto);
    subject_close(&subject);
    return attribute;
}
