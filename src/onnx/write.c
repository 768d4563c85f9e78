// Writing a model's files: where the weights go, and how the old files are replaced.
#include "onnx/write.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/onnx.h"

enum { DATA_ALIGNMENT = 4096 }; // as ONNX advises, so that a runtime can map each tensor

static void check_data_name(const char *path, const char *data_name) {
    if (!*data_name || strchr(data_name, '/') || strchr(data_name, '\\') || same(data_name, ".") ||
        same(data_name, ".."))
        fail_as(STATUS_USAGE,
                "the data file goes beside the model, so '%s' must be a plain file name",
                data_name);
    if (same(data_name, path_basename(path)))
        fail_as(STATUS_USAGE, "the data file cannot have the model's own name, '%s'", data_name);
}

// Whether the input is gone once a new file has this path. Another link to it would not be.
static bool replaces_input(Arena *arena, const Model *model, const char *path) {
    if (!model->file || !paths_are_one_file(path, model->file->path))
        return false;
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1)
        return true;
    const char *input = model->file->path;
    return same(path_basename(path), path_basename(input)) &&
           paths_are_one_file(arena_format(arena, "%s.", path_folder(arena, path)),
                              arena_format(arena, "%s.", path_folder(arena, input)));
}

static void refuse_input_data(const Model *model, const char *path) {
    for (size_t i = 0; i < model->data_files.count; i++)
        if (paths_are_one_file(path, model->data_files.items[i]->path))
            fail("cannot write %s: it holds the weights of %s; choose another name", path,
                 model->file->path);
}

static void refuse_special_file(const char *path) {
    if (output_path_is_direct(path))
        fail("cannot write %s: a model with external data needs regular files", path);
}

static void check_pair(Arena *arena, const Model *model, const char *path, const char *data_path) {
    refuse_special_file(path);
    refuse_special_file(data_path);
    if (replaces_input(arena, model, path))
        return;
    refuse_input_data(model, data_path);
    if (model->file && paths_are_one_file(data_path, model->file->path))
        fail("cannot write %s: it is the input model; choose another name", data_path);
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

typedef struct {
    const char *path, *aside; // `aside` is null if there was no file
    bool must_return;
} OldFile;

static void put_back(void *resource) {
    const OldFile *old = resource;
    if (old->must_return && old->aside)
        (void)rename(old->aside, old->path);
    else if (old->must_return)
        unlink(old->path);
}

// The path is as it was again when the arena is freed, unless the old file is dropped before.
static OldFile *set_aside(Arena *arena, const char *path, const char *role) {
    OldFile *old = NEW(arena, OldFile);
    old->path = path;
    arena_defer(arena, put_back, old);
    struct stat status;
    if (lstat(path, &status) == 0) {
        old->aside = arena_format(arena, "%sampc-%ju.old-%s", path_folder(arena, path),
                                  (uintmax_t)status.st_ino, role);
        if (rename(path, old->aside) != 0)
            fail_errno("cannot replace %s", path);
    } else if (errno != ENOENT) {
        fail_errno("cannot replace %s", path);
    }
    old->must_return = true;
    return old;
}

static void drop(OldFile *old) {
    if (old->aside)
        unlink(old->aside);
    old->must_return = false;
}

// Two files cannot be replaced in one step. The old model leaves first and the new one comes
// last, so that neither is ever beside the other's data, whenever the process ends.
static void commit_pair(Arena *arena, OutputFile *model, const char *path, OutputFile *data,
                        const char *data_path) {
    output_file_flush(data);
    output_file_flush(model);
    OldFile *old_model = set_aside(arena, path, "model");
    OldFile *old_data = set_aside(arena, data_path, "data");
    output_file_commit(data);
    output_file_commit(model);
    drop(old_model);
    drop(old_data);
}

Written onnx_write(Arena *arena, const Model *model, const char *path, const char *data_name,
                   Progress *progress) {
    if (data_name)
        check_data_name(path, data_name);
    refuse_input_data(model, path);
    Arena *scratch = scratch_arena();
    Writer writer = {scratch, {scratch, progress ? progress : NEW(scratch, Progress)}};
    const ProtobufCMessage *message = &write_model(&writer, model)->base;

    Written written = {0};
    bool wants_data_file = data_name || model->data_files.count > 0 ||
                           protobuf_c_message_get_packed_size(message) > LARGEST_MESSAGE;
    if (wants_data_file && writer.weights.count > 0) {
        if (!data_name)
            data_name = arena_format(scratch, "%s.data", path_basename(path));
        written.data_path = arena_format(arena, "%s%s", path_folder(scratch, path), data_name);
        check_pair(scratch, model, path, written.data_path);
        written.size = place_weights(&writer, data_name);
    }
    size_t model_size = protobuf_c_message_get_packed_size(message);
    if (model_size > LARGEST_MESSAGE)
        fail_as(STATUS_UNSUPPORTED, "cannot write %s: it is over 2 GB even without its weights",
                path);
    written.size += model_size;

    progress_begin(writer.packer.progress, "writing", written.size);
    OutputFile *file = output_file_open(scratch, path);
    pack_message(&writer.packer, message, file);
    if (written.data_path) {
        OutputFile *data = output_file_open(scratch, written.data_path);
        write_weights(&writer, data);
        commit_pair(scratch, file, path, data, written.data_path);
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
