#include "train/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#define METADATA_KEY "__metadata__"
enum { LARGEST_HEADER = 100000000, HEADER_ALIGNMENT = 8 };

static const char *const TYPE_NAMES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "BOOL", [DTYPE_F16] = "F16", [DTYPE_BF16] = "BF16", [DTYPE_F32] = "F32",
    [DTYPE_F64] = "F64",   [DTYPE_I8] = "I8",   [DTYPE_I16] = "I16",   [DTYPE_I32] = "I32",
    [DTYPE_I64] = "I64",   [DTYPE_U8] = "U8",   [DTYPE_U16] = "U16",   [DTYPE_U32] = "U32",
    [DTYPE_U64] = "U64",
};

static DType read_dtype(const json_t *name) {
    for (DType dtype = 0; json_is_string(name) && dtype < DTYPE_COUNT; dtype++)
        if (TYPE_NAMES[dtype] && same(TYPE_NAMES[dtype], json_string_value(name)))
            return dtype;
    fail("its \"dtype\" is missing or is not one that ampc knows");
}

static Shape read_numbers(const json_t *entry, const char *key) {
    const json_t *list = json_object_get(entry, key);
    if (!json_is_array(list))
        fail("its \"%s\" is missing or is not a list", key);
    Shape numbers = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            fail("its \"%s\" holds something other than a size", key);
        shape_push(&numbers, json_integer_value(number));
    }
    return numbers;
}

static Tensor read_tensor(const json_t *entry, Bytes data) {
    Tensor tensor = {TENSOR_DENSE, read_dtype(json_object_get(entry, "dtype")),
                     read_numbers(entry, "shape")};
    dims_count(tensor.shape.dims, (size_t)tensor.shape.rank);
    Shape range = read_numbers(entry, "data_offsets");
    if (range.rank != 2 || range.dims[1] - range.dims[0] != (int64_t)tensor_size(&tensor))
        fail("its \"data_offsets\" do not span %s %s", dtype_name(tensor.dtype),
             shape_text(&tensor.shape).chars);
    if ((uint64_t)range.dims[1] > data.size)
        fail("truncated: the file ends before this tensor does");
    tensor.data = (void *)(data.data + range.dims[0]);
    return tensor;
}

static int by_place(const void *a, const void *b) {
    const Tensor *first = &((const NamedTensor *)a)->tensor;
    const Tensor *second = &((const NamedTensor *)b)->tensor;
    if (first->data != second->data)
        return first->data < second->data ? -1 : 1;
    return (tensor_size(first) > 0) - (tensor_size(second) > 0);
}

static void require_tiling(NamedTensors tensors, Bytes data) {
    if (tensors.count > 0)
        qsort(tensors.items, tensors.count, sizeof *tensors.items, by_place);
    const uint8_t *end = data.data;
    for (size_t i = 0; i < tensors.count; i++) {
        if (tensors.items[i].tensor.data != end)
            fail("tensor '%s' does not start where the one before it ends", tensors.items[i].name);
        end += tensor_size(&tensors.items[i].tensor);
    }
    if (end != data.data + data.size)
        fail("there are bytes after the last tensor");
}

static json_t *read_header(Arena *arena, Bytes bytes, Bytes *data) {
    uint64_t size = 0;
    if (bytes.size <= sizeof size || bytes.data[sizeof size] != '{')
        fail("it is not a safetensors file");
    memcpy(&size, bytes.data, sizeof size);
    if (size > LARGEST_HEADER)
        fail("it is not a safetensors file: its header would have %" PRIu64 " bytes", size);
    if (size > bytes.size - sizeof size)
        fail("truncated: it ends in its header");
    const uint8_t *start = bytes.data + sizeof size;
    json_error_t error;
    json_t *header = json_loadb((const char *)start, size, JSON_REJECT_DUPLICATES, &error);
    if (!header)
        fail("its header is damaged: %s", error.text);
    *data = (Bytes){start + size, bytes.size - sizeof size - size};
    return json_own(arena, header);
}

Safetensors safetensors_read(Arena *arena, Bytes bytes) {
    Bytes data = {0};
    json_t *header = read_header(arena, bytes, &data), *entry = NULL;
    Safetensors contents = {.metadata = json_object_get(header, METADATA_KEY)};
    const char *name = NULL;
    json_object_foreach(header, name, entry) {
        if (entry == contents.metadata && same(name, METADATA_KEY))
            continue;
        Subject subject;
        subject_open_named(&subject, "tensor", name);
        PUSH(arena, contents.tensors, (NamedTensor){name, read_tensor(entry, data)});
        subject_close(&subject);
    }
    require_tiling(contents.tensors, data);
    return contents;
}

static json_t *make_header(Arena *arena, const Safetensors *contents) {
    json_t *header = json_own(arena, json_object());
    if (contents->metadata)
        put_json(header, METADATA_KEY, json_incref(contents->metadata));
    int64_t offset = 0;
    for (size_t i = 0; i < contents->tensors.count; i++) {
        const char *name = utf8_text(arena, contents->tensors.items[i].name);
        const Tensor *tensor = &contents->tensors.items[i].tensor;
        if (json_object_get(header, name))
            fail_as(STATUS_UNSUPPORTED, "the name '%s' is taken twice", name);
        json_t *entry = put_object(header, name);
        put_text(entry, "dtype", TYPE_NAMES[tensor->dtype]);
        json_t *shape = put_array(entry, "shape"), *range = put_array(entry, "data_offsets");
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            put_integer(shape, NULL, tensor->shape.dims[axis]);
        put_integer(range, NULL, offset);
        offset += (int64_t)tensor_size(tensor);
        put_integer(range, NULL, offset);
    }
    return header;
}

void safetensors_write(OutputFile *file, const Safetensors *contents) {
    Arena *scratch = scratch_arena();
    const char *header = json_line(scratch, make_header(scratch, contents), JSON_COMPACT);
    uint64_t length = strlen(header), padding = -length % HEADER_ALIGNMENT;
    uint64_t size = length + padding;
    output_file_write(file, &size, sizeof size);
    output_file_write(file, header, length);
    output_file_write(file, "        ", padding);
    for (size_t i = 0; i < contents->tensors.count; i++) {
        const Tensor *tensor = &contents->tensors.items[i].tensor;
        output_file_write(file, tensor->data, tensor_size(tensor));
    }
    arena_free(scratch);
}
