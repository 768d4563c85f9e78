// Finding a tensor's data in another file. A model may come from a stranger, and what it names is
// copied into the output, so it must name nothing that did not come with it.
#include <inttypes.h>
#include <sys/stat.h>

#include "base/hub_cache.h"
#include "onnx/onnx.h"
#include "onnx/read.h"

static const char *entry_value(const TensorProto *proto, const char *key) {
    const char *value = NULL;
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (same(or_empty(proto->external_data[i]->key), key))
            value = proto->external_data[i]->value;
    return value;
}

// 0 if it is absent.
static uint64_t entry_number(const TensorProto *proto, const char *key) {
    const char *text = or_empty(entry_value(proto, key));
    uint64_t number = 0;
    for (const char *digit = text; *digit; digit++)
        if (*digit < '0' || *digit > '9' || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, *digit - '0', &number))
            fail("its %s '%s' is not a number of bytes", key, text);
    return number;
}

static const char *real_path(Arena *arena, const char *path) {
    const char *real = path_real(arena, path);
    if (!real)
        fail_errno("cannot open %s", path);
    return real;
}

// A model that is a link really lies in another folder. Its data may lie there too, if that is what
// the location would mean there.
static bool lies_with_real_model(Arena *arena, const char *data, const char *model,
                                 const char *location) {
    const char *folder = path_folder(arena, real_path(arena, model));
    const char *meant = path_real(arena, arena_format(arena, "%s%s", folder, location));
    return meant && same(meant, data) && strncmp(data, folder, strlen(folder)) == 0;
}

// The model's own path, or else the first along its links that has the location beside it.
static const char *path_with_data(Arena *arena, const char *model, const char *location) {
    const char *path = model;
    for (int links = 0; path && links <= MAX_LINKS; links++, path = path_follow(arena, path))
        if (path_real(arena, arena_format(arena, "%s%s", path_folder(arena, path), location)))
            return path;
    return model;
}

static const char *resolve_location(const Source *source, const char *location) {
    if (!source->file->is_mapped || path_names_a_descriptor(source->file->path))
        fail("a model from a pipe or from memory has no folder to find it in; give the model's "
             "path");
    if (location[0] == '/')
        fail("the path is absolute, but data must lie in the model's folder");
    Arena *scratch = scratch_arena();
    if (strstr(arena_format(scratch, "/%s/", location), "/../"))
        fail("the path has '..', but data must lie in the model's folder");

    const char *model = path_with_data(scratch, source->file->path, location);
    const char *folder = path_folder(scratch, model);
    const char *real = real_path(source->arena, arena_format(scratch, "%s%s", folder, location));
    if (!path_lies_within(real, real_path(scratch, *folder ? folder : ".")) &&
        !lies_with_real_model(scratch, real, model, location) &&
        !hub_cache_serves(scratch, model, real))
        fail("it is a link that leads out of the model's folder; copy the file there instead");
    struct stat status;
    if (stat(real, &status) != 0 || !S_ISREG(status.st_mode))
        fail("it is not a regular file");
    arena_free(scratch);
    return real;
}

static const InputFile *open_data_file(Source *source, const char *location) {
    const InputFile *file = map_get(&source->data_file_by_location, location);
    if (file)
        return file;
    const char *real = resolve_location(source, location);
    file = map_get(&source->data_file_by_real_path, real);
    if (!file) {
        file = input_file_open(source->arena, real);
        refuse_stand_in(file->bytes);
        input_file_evict(file, file->bytes.data, file->bytes.size);
        PUSH(source->arena, source->data_files, file);
        map_put(source->arena, &source->data_file_by_real_path, real, (void *)file);
    }
    map_put(source->arena, &source->data_file_by_location, location, (void *)file);
    return file;
}

Payload read_external_data(Source *source, const TensorProto *proto, size_t size) {
    const char *location = entry_value(proto, "location");
    if (!location || !*location)
        fail("its external data has no location");
    Subject subject;
    subject_open_named(&subject, "external data", location);
    uint64_t offset = entry_number(proto, "offset"), length = entry_number(proto, "length");
    if (length != 0 && length != size)
        fail("its length is %" PRIu64 " bytes, but the tensor's shape takes %zu", length, size);
    const InputFile *file = open_data_file(source, location);
    if (offset > file->bytes.size || size > file->bytes.size - offset)
        fail("the file is too short: it has %zu bytes, and %zu are needed at offset %" PRIu64,
             file->bytes.size, size, offset);
    subject_close(&subject);
    return (Payload){{file->bytes.data + offset, size}, file};
}
