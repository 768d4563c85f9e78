// What a file says about itself. Most of it lies in fields that onnx.proto leaves undeclared, so
// that they are written back untouched.
#include "onnx/onnx.h"
#include "onnx/read.h"
#include "onnx/wire.h"

enum { MODEL_DOMAIN = 4, MODEL_VERSION = 5, MODEL_DOC_STRING = 6, MODEL_METADATA_PROPS = 14 };
enum { GRAPH_DOC_STRING = 10, NODE_METADATA_PROPS = 9 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };

// Whether the field has this number and type. Its bytes then begin with a number or a length, which
// is taken off the payload.
static bool open_field(const ProtobufCMessageUnknownField *field, uint32_t number, WireType type,
                       uint64_t *first, Bytes *payload) {
    Bytes rest = {field->data, field->len};
    if (field->tag != number || (WireType)field->wire_type != type ||
        wire_varint(&rest, first) != WIRE_OK)
        return false;
    *payload = rest;
    return true;
}

// Of several, the last counts.
static Bytes text_field(const ProtobufCMessage *message, uint32_t number) {
    Bytes text = {0};
    for (size_t i = 0; i < message->n_unknown_fields; i++)
        open_field(&message->unknown_fields[i], number, WIRE_DELIMITED, &(uint64_t){0}, &text);
    return text;
}

// False if it is malformed.
static bool read_property(Bytes rest, Property *property) {
    *property = (Property){0};
    for (WireField field; rest.size > 0;) {
        if (wire_field(&rest, &field) != WIRE_OK)
            return false;
        if (field.type == WIRE_DELIMITED && field.number == ENTRY_KEY)
            property->key = field.value;
        if (field.type == WIRE_DELIMITED && field.number == ENTRY_VALUE)
            property->value = field.value;
    }
    return true;
}

// The scopes are a list in Python's notation: the modules from the outermost, and then the node.
static const char *module_among(Arena *arena, Bytes scopes) {
    char *text = arena_string(arena, (const char *)scopes.data, scopes.size), *quote = NULL;
    for (int i = 0; i < 4 && (quote = strrchr(text, '\'')); i++)
        *quote = '\0';
    return quote ? quote + 1 : NULL;
}

const char *read_module(Arena *arena, const NodeProto *proto) {
    static const char KEY[] = "pkg.torch.onnx.name_scopes";
    for (size_t i = 0; i < proto->base.n_unknown_fields; i++) {
        Bytes payload = {0};
        Property property;
        if (open_field(&proto->base.unknown_fields[i], NODE_METADATA_PROPS, WIRE_DELIMITED,
                       &(uint64_t){0}, &payload) &&
            read_property(payload, &property) && property.value.size &&
            property.key.size == strlen(KEY) && memcmp(property.key.data, KEY, strlen(KEY)) == 0)
            return module_among(arena, property.value);
    }
    return NULL;
}

Metadata onnx_metadata(Arena *arena, const Model *model) {
    const ModelProto *proto = model->origin;
    if (!proto)
        return (Metadata){0};
    Metadata metadata = {
        .producer_name = {proto->producer_name.data, proto->producer_name.len},
        .producer_version = {proto->producer_version.data, proto->producer_version.len},
        .domain = text_field(&proto->base, MODEL_DOMAIN),
        .doc_string = text_field(&proto->base, MODEL_DOC_STRING),
        .graph_doc_string = text_field(&proto->graph->base, GRAPH_DOC_STRING),
    };
    for (size_t i = 0; i < proto->base.n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &proto->base.unknown_fields[i];
        uint64_t number = 0;
        Bytes payload = {0};
        if (open_field(field, MODEL_METADATA_PROPS, WIRE_DELIMITED, &number, &payload)) {
            Property property;
            if (!read_property(payload, &property))
                fail("an entry of its metadata_props is malformed");
            PUSH(arena, metadata.properties, property);
        }
        if (open_field(field, MODEL_VERSION, WIRE_VARINT, &number, &payload)) {
            metadata.has_version = true;
            metadata.version = (int64_t)number;
        }
    }
    return metadata;
}
