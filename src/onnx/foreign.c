// Recognising the files that people mistake for ONNX.
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "onnx/onnx.h"
#include "onnx/wire.h"

#define PYTORCH_ADVICE "load the model in PyTorch and export it with torch.onnx.export"
#define TENSORFLOW_ADVICE "convert it with tf2onnx"

static const struct {
    const char *magic, *what, *advice;
} FORMATS[] = {
    {"PK\3\4", "a zip archive", "unpack it and give the .onnx file inside"},
    {"\x1f\x8b", "a gzip archive", "unpack it and give the .onnx file inside"},
    {"\x80\2", "a PyTorch checkpoint or another pickle", PYTORCH_ADVICE},
    {"\x80\3", "a PyTorch checkpoint or another pickle", PYTORCH_ADVICE},
    {"\x80\4", "a PyTorch checkpoint or another pickle", PYTORCH_ADVICE},
    {"\x80\5", "a PyTorch checkpoint or another pickle", PYTORCH_ADVICE},
    {"\x89HDF", "a Keras (HDF5) file", TENSORFLOW_ADVICE},
    {"GGUF", "a GGUF file", "export the original model to ONNX"},
    {"\x93NUMPY", "a NumPy array", "data goes after --input"},
    {"{", "JSON", "give the .onnx file"},
    {"ir_version", "ONNX as text", "load it with onnx.load and save it as binary"},
};

static bool has_at(Bytes file, size_t offset, const char *text) {
    size_t length = strlen(text);
    return file.size >= offset + length && memcmp(file.data + offset, text, length) == 0;
}

static bool is_web_page(Bytes file) {
    static const char *const OPENINGS[] = {"<!doctype", "<html", "<head", "<?xml"};
    size_t at = has_at(file, 0, "\xef\xbb\xbf") ? 3 : 0;
    while (at < MIN(file.size, 256) && isspace(file.data[at]))
        at++;
    for (size_t i = 0; i < COUNT_OF(OPENINGS); i++) {
        size_t length = strlen(OPENINGS[i]);
        if (file.size - at >= length &&
            strncasecmp((const char *)file.data + at, OPENINGS[i], length) == 0)
            return true;
    }
    return false;
}

void refuse_stand_in(Bytes file) {
    if (has_at(file, 0, "version https://git-lfs"))
        fail("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
    if (is_web_page(file))
        fail("it is a web page (HTML), not the file itself; download that by its direct link");
}

static bool first_zip_member_has(Bytes file, const char *part) {
    enum { NAME_LENGTH_AT = 26, NAME_AT = 30 };
    if (!has_at(file, 0, "PK\3\4") || file.size < NAME_AT)
        return false;
    size_t length = file.data[NAME_LENGTH_AT] | (size_t)file.data[NAME_LENGTH_AT + 1] << 8;
    for (size_t i = 0; i + strlen(part) <= length; i++)
        if (has_at(file, NAME_AT + i, part))
            return true;
    return false;
}

// The 64-bit length of a JSON header, and the header.
static bool is_safetensors(Bytes file) {
    return has_at(file, 8, "{") && memcmp(file.data + 4, "\0\0\0\0", 4) == 0;
}

// A small 32-bit offset, and the format's identifier.
static bool is_flatbuffer(Bytes file, const char *identifier) {
    return has_at(file, 4, identifier) && file.data[2] == 0 && file.data[3] == 0;
}

// A GraphDef opens with a node and its name. A SavedModel has its version, 1, and then a graph.
static bool is_tensorflow(Bytes file) {
    bool is_saved_model = has_at(file, 0, "\x08\x01");
    if (is_saved_model)
        file = (Bytes){file.data + 2, file.size - 2};
    WireField field = {0};
    return wire_field(&file, &field) == WIRE_OK && field.number == (is_saved_model ? 2 : 1) &&
           field.type == WIRE_DELIMITED && has_at(field.value, 0, "\x0a");
}

static _Noreturn void refuse(const char *what, const char *advice) {
    fail("it is %s, not an ONNX model; %s", what, advice);
}

void refuse_foreign_model(Bytes file) {
    refuse_stand_in(file);
    if (first_zip_member_has(file, "/data") || first_zip_member_has(file, "/version"))
        refuse("a PyTorch checkpoint", PYTORCH_ADVICE);
    if (first_zip_member_has(file, ".npy"))
        refuse("a NumPy archive", "data goes after --input");
    if (is_safetensors(file))
        refuse("a safetensors file of weights without a graph", PYTORCH_ADVICE);
    if (is_flatbuffer(file, "ORTM"))
        refuse("in ONNX Runtime's .ort format", "give the .onnx file that it was made from");
    if (is_flatbuffer(file, "TFL3"))
        refuse("a TensorFlow Lite model", TENSORFLOW_ADVICE);
    if (is_tensorflow(file))
        refuse("a TensorFlow model", TENSORFLOW_ADVICE);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (has_at(file, 0, FORMATS[i].magic))
            refuse(FORMATS[i].what, FORMATS[i].advice);
}
