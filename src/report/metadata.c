// What a model says about itself, under ONNX's names.
#include "onnx/onnx.h"
#include "report/report.h"

static const char *text_of(Arena *arena, Bytes bytes) {
    return bytes.size ? arena_string(arena, (const char *)bytes.data, bytes.size) : "";
}

// Unlike put_text, it keeps a NUL, which a vocabulary may hold.
static void put_bytes(Arena *arena, json_t *parent, const char *key, Bytes bytes) {
    const char *text = text_of(arena, bytes);
    json_t *string = json_stringn(text, bytes.size);
    if (string)
        put_json(parent, key, string);
    else
        put_text(parent, key, text);
}

json_t *metadata_json(Arena *arena, const Model *model) {
    Metadata metadata = onnx_metadata(arena, model);
    json_t *root = json_own(arena, json_object());
    put_bytes(arena, root, "producer_name", metadata.producer_name);
    put_bytes(arena, root, "producer_version", metadata.producer_version);
    put_bytes(arena, root, "domain", metadata.domain);
    put_json(root, "model_version",
             metadata.has_version ? json_integer(metadata.version) : json_null());
    put_bytes(arena, root, "doc_string", metadata.doc_string);
    put_text(root, "graph_name", model->graph->name);
    put_bytes(arena, root, "graph_doc_string", metadata.graph_doc_string);
    json_t *properties = put_object(root, "metadata_props");
    for (size_t i = 0; i < metadata.properties.count; i++) {
        Property property = metadata.properties.items[i];
        put_bytes(arena, properties, utf8_text(arena, text_of(arena, property.key)),
                  property.value);
    }
    return root;
}
