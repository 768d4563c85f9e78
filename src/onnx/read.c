// Reading a model: its file, versions and functions.
#include "onnx/read.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/limits.h"
#include "ir/edit.h"
#include "ir/schema.h"
#include "onnx/onnx.h"

enum { OLDEST_IR_VERSION = 3 };

// Of several imports of one domain the last counts, as in ONNX's checker and onnxruntime.
static Opsets read_opsets(Arena *arena, OpsetProto *const *protos, size_t count) {
    if (count > MAX_OPSET_IMPORTS)
        fail_as(STATUS_UNSUPPORTED, "it imports more than %d opsets", MAX_OPSET_IMPORTS);
    Opsets opsets = {0};
    for (size_t i = 0; i < count; i++) {
        Opset opset = {canonical_domain(protos[i]->domain), protos[i]->version};
        Opset *earlier = opset_find(&opsets, opset.domain);
        if (earlier)
            *earlier = opset;
        else
            opsets_add(arena, &opsets, opset);
    }
    return opsets;
}

// An opset before the oldest is read as that one, if none of the graph's operators changed between.
static void raise_to_oldest_opset(Opsets *opsets, const Graph *graph) {
    Opset *opset = opset_find(opsets, "");
    if (!opset || opset->version >= OLDEST_OPSET)
        return;
    FOR_ALL_NODES(node, graph)
        if (!*node->domain && schema_find("", node->op_type, opset->version) !=
                                  schema_find("", node->op_type, OLDEST_OPSET))
            fail_as(STATUS_UNSUPPORTED,
                    "opset %" PRId64 " is too old for %s; raise it to %d or above with "
                    "onnx.version_converter",
                    opset->version, node->op_type, OLDEST_OPSET);
    opset->version = OLDEST_OPSET;
}

static Function read_function(Source *source, Model *model, const FunctionProto *proto) {
    Function function = {canonical_domain(proto->domain), or_empty(proto->name),
                         or_empty(proto->overload), .origin = proto};
    Subject subject;
    subject_open_named(&subject, "function", function.name);
    function.opsets = read_opsets(model->arena, proto->opset_import, proto->n_opset_import);
    function.body = graph_new(model, function.name);
    read_function_body(&(Scope){source, function.body, .is_in_function = true}, proto);
    raise_to_oldest_opset(&function.opsets, function.body);
    const Scope no_names = {source, function.body};
    for (size_t i = 0; i < proto->n_attribute_proto; i++)
        PUSH(model->arena, function.defaults, read_attribute(&no_names, proto->attribute_proto[i]));
    subject_close(&subject);
    return function;
}

static void read_functions(Source *source, Model *model, const ModelProto *proto) {
    for (size_t i = 0; i < proto->n_functions; i++)
        PUSH(model->arena, model->functions, read_function(source, model, proto->functions[i]));
    model_index_functions(model);
}

static const InputFile *open_model_file(Arena *arena, const char *path) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        fail("it is a folder; give the .onnx file");
    return input_file_open(arena, path);
}

static void check_header(const ModelProto *proto) {
    if (!proto->graph)
        fail("truncated, or not an ONNX model: it has no graph");
    if (!proto->has_ir_version)
        fail("it states no IR version");
    if (proto->ir_version < OLDEST_IR_VERSION)
        fail_as(STATUS_UNSUPPORTED,
                "IR version %" PRId64 " is too old; export the model again, at %d or above",
                proto->ir_version, OLDEST_IR_VERSION);
    if (proto->n_opset_import == 0)
        fail("it imports no opset; the file may be truncated");
}

static Model *read_model(Arena *arena, const InputFile *file) {
    if (file->bytes.size == 0)
        fail("the file is empty");
    refuse_foreign_model(file->bytes);
    Source source = {arena, file};
    const ModelProto *proto =
        unpack_file(arena, source.file, &ampc__model_proto__descriptor, "an ONNX model");
    check_header(proto);

    Model *model = model_new(arena);
    model->ir_version = proto->ir_version;
    model->opsets = read_opsets(arena, proto->opset_import, proto->n_opset_import);
    model->has_training_info = proto->n_training_info > 0;
    model->origin = proto;
    read_graph(&(Scope){&source, model->graph}, proto->graph);
    raise_to_oldest_opset(&model->opsets, model->graph);
    read_functions(&source, model, proto);
    model->file = source.file;
    for (size_t i = 0; i < source.data_files.count; i++)
        PUSH(arena, model->data_files, source.data_files.items[i]);
    return model;
}

Model *onnx_read(Arena *arena, const char *path) {
    Subject subject;
    subject_open_text(&subject, path);
    Model *model = read_model(arena, open_model_file(arena, path));
    subject_close(&subject);
    return model;
}

Model *onnx_read_bytes(Arena *arena, const char *name, Bytes bytes) {
    Subject subject;
    subject_open_text(&subject, name);
    InputFile *file = NEW(arena, InputFile);
    *file = (InputFile){name, bytes};
    Model *model = read_model(arena, file);
    subject_close(&subject);
    return model;
}

const char *onnx_producer(Arena *arena, const Model *model) {
    const ModelProto *proto = model->origin;
    if (!proto)
        return "";
    ProtobufCBinaryData name = proto->producer_name, version = proto->producer_version;
    return arena_format(arena, "%s%s%s", arena_string(arena, (const char *)name.data, name.len),
                        name.len && version.len ? " " : "",
                        arena_string(arena, (const char *)version.data, version.len));
}
