// Writing a model and its data file.
#include "onnx/write.h"

#include <stdlib.h>
#include <unistd.h>

#include "onnx/onnx.h"

enum { DATA_ALIGNMENT = 4096 }; // as ONNX advises, so that a runtime can map each tensor

static void refuse_special_file(const char *path) {
    if (output_path_is_direct(path))
        fail("cannot write %s: a model with external data needs regular files", path);
}

static uint64_t padding_after(uint64_t offset) {
    return -offset % DATA_ALIGNMENT;
}

// Returns the data file's size.
static uint64_t place_weights(Writer *writer, const char *data_name) {
    uint64_t offset = 0;
    for (size_t i = 0; i < writer->weights.count; i++) {
        offset += padding_after(offset);
        tensor_point_at_file(writer->arena, writer->weights.items[i], data_name, offset);
        offset += literal_size(writer->weights.items[i].literal);
    }
    return offset;
}

static void write_weights(Writer *writer, OutputFile *file) {
    static const uint8_t ZEROS[DATA_ALIGNMENT] = {0};
    for (size_t i = 0; i < writer->weights.count; i++) {
        size_t padding = i ? padding_after(literal_size(writer->weights.items[i - 1].literal)) : 0;
        output_file_write(file, ZEROS, padding);
        writer->packer.progress->done += padding;
        pack_literal(&writer->packer, writer->weights.items[i].literal, file);
        budget_check();
    }
}

static void remove_link(void *pointer) {
    const char *link = *(const char **)pointer;
    if (link)
        unlink(link);
}

static void commit_pair(Arena *arena, OutputFile *model, OutputFile *data,
                        const ModelPaths *paths) {
    const char **new_link = NEW(arena, const char *);
    arena_defer(arena, remove_link, (void *)new_link);
    if (paths->data_link && symlink(paths->link_text, paths->data_link) != 0)
        fail_errno("cannot write %s", paths->data_link);
    *new_link = paths->data_link;
    output_files_commit((OutputFile *[]){model, data}, 2);
    *new_link = NULL;
}

Written onnx_write(Arena *arena, const Model *model, const Claims *claims, const char *path,
                   const char *data_name, Progress *progress) {
    Arena *scratch = scratch_arena();
    Writer writer = {scratch, {scratch, progress ? progress : NEW(scratch, Progress)}};
    const ProtobufCMessage *message = &write_model(&writer, model)->base;

    bool has_data =
        writer.weights.count > 0 && (data_name || model->data_files.count > 0 ||
                                     protobuf_c_message_get_packed_size(message) > LARGEST_MESSAGE);
    ModelPaths paths =
        onnx_claim_outputs(&(Claims){scratch, claims}, "the output", path, data_name, has_data);
    Written written = {0};
    if (has_data) {
        refuse_special_file(path);
        refuse_special_file(paths.data);
        written.data_path = arena_format(arena, "%s", paths.data);
        written.size = place_weights(&writer, paths.data_name);
    }
    size_t model_size = protobuf_c_message_get_packed_size(message);
    if (model_size > LARGEST_MESSAGE)
        fail_as(STATUS_UNSUPPORTED, "cannot write %s: it is over 2 GB even without its weights",
                path);
    written.size += model_size;

    progress_begin(writer.packer.progress, "writing", written.size);
    OutputFile *file = output_file_open(scratch, path);
    pack_message(&writer.packer, message, file);
    if (has_data) {
        OutputFile *data = output_file_open_with(scratch, paths.data, file);
        write_weights(&writer, data);
        commit_pair(scratch, file, data, &paths);
    } else {
        output_file_commit(file);
    }
    arena_free(scratch);
    return written;
}

static void free_target(void *pointer) {
    free(*(void **)pointer);
}

Bytes onnx_write_bytes(const Model *model, Progress *progress) {
    Arena *scratch = scratch_arena();
    Writer writer = {scratch, {scratch, progress}};
    const ProtobufCMessage *message = &write_model(&writer, model)->base;
    size_t size = protobuf_c_message_get_packed_size(message), charged = 0;
    if (size > LARGEST_MESSAGE)
        fail_as(STATUS_UNSUPPORTED, "it is over 2 GB, which ONNX allows only with a data file");
    void **memory = NEW(scratch, void *);
    arena_defer(scratch, free_target, (void *)memory);
    *memory = budget_charge(size, &charged) ? malloc(size) : NULL;
    if (!*memory)
        fail_no_memory();
    progress_begin(progress, "writing", size);
    OutputFile *file = output_file_in_memory(scratch, *memory);
    pack_message(&writer.packer, message, file);
    output_file_flush(file);
    Bytes bytes = {*memory, size};
    *memory = NULL;
    arena_free(scratch);
    return bytes;
}
