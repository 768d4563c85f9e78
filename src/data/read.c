// Finding samples, and naming their tensors.
#include <stdlib.h>

#include "data/data.h"
#include "data/folder.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/onnx.h"
#include "onnx/value_file.h"

// Positions count the inputs that have no initializer. Null past the last.
static const Declaration *input_at(const Graph *graph, size_t position) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer && position-- == 0)
            return &graph->inputs.items[i];
    return NULL;
}

static size_t required_input_count(const Graph *graph) {
    size_t count = 0;
    for (size_t i = 0; i < graph->inputs.count; i++)
        count += !graph->inputs.items[i].value->initializer;
    return count;
}

static const char *only_input_name(const Graph *graph) {
    if (required_input_count(graph) != 1)
        fail("it holds one unnamed array, but the model takes %zu inputs; give an .npz with an "
             "array for each input's name",
             required_input_count(graph));
    return input_at(graph, 0)->value->name;
}

// The N of input_N.pb; negative for any other name.
static long pb_position(const char *name) {
    if (strncmp(name, "input_", strlen("input_")) != 0)
        return -1;
    const char *number = name + strlen("input_");
    size_t digits = strspn(number, "0123456789");
    return digits > 0 && same(number + digits, ".pb") ? strtol(number, NULL, 10) : -1;
}

static bool is_pb_name(const char *name) {
    return pb_position(name) >= 0;
}

static bool is_npy_name(const char *name) {
    return path_has_suffix(name, ".npy");
}

static const char *without_npy(Arena *arena, const char *name) {
    return arena_string(arena, name, strlen(name) - strlen(".npy"));
}

static bool any_name(Names names, bool (*test)(const char *)) {
    for (size_t i = 0; i < names.count; i++)
        if (test(names.items[i]))
            return true;
    return false;
}

static bool has_tensor_files(Names names) {
    return any_name(names, is_pb_name) || any_name(names, is_npy_name);
}

// A folder's .npy files are either the inputs of one sample, or samples of the only input.
static bool is_one_sample(Arena *arena, Names names, const Graph *graph) {
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (is_pb_name(name) ||
            (is_npy_name(name) && (required_input_count(graph) != 1 ||
                                   graph_input_named(graph, without_npy(arena, name)))))
            return true;
    }
    return false;
}

static Samples member_samples(Arena *arena, const char *path, const Graph *graph) {
    Samples samples = {0};
    Names names = folder_list(arena, path);
    if (is_one_sample(arena, names, graph))
        return samples;
    for (size_t i = 0; i < names.count; i++) {
        const char *member = path_join(arena, path, names.items[i]);
        if (is_folder(member) ? has_tensor_files(folder_list(arena, member))
                              : path_has_suffix(member, ".npz") || is_npy_name(member))
            PUSH(arena, samples, (Sample){member, names.items[i]});
    }
    return samples;
}

Samples data_samples(Arena *arena, const char *path, const Graph *graph) {
    Samples samples = is_folder(path) ? member_samples(arena, path, graph) : (Samples){0};
    if (samples.count == 0)
        PUSH(arena, samples, (Sample){arena_format(arena, "%s", path), NULL});
    return samples;
}

static const InputFile *open_data(Arena *arena, const char *path) {
    const InputFile *file = input_file_open(arena, path);
    refuse_stand_in(file->bytes);
    return file;
}

static NamedTensor read_pb(Arena *arena, const InputFile *file, size_t position,
                           const Graph *graph) {
    const Declaration *input = graph_input_named(graph, value_file_name(arena, file));
    if (!input)
        input = input_at(graph, position);
    if (!input)
        fail("it names no input of the model, which has none at position %zu either", position);
    return (NamedTensor){input->value->name, value_file_read(arena, file, input->type)};
}

static NamedTensor read_npy(Arena *arena, const InputFile *file, const char *name) {
    Tensor tensor = npy_decode(arena, file->bytes);
    bool is_in_place = (uintptr_t)tensor.data - (uintptr_t)file->bytes.data < file->bytes.size;
    return (NamedTensor){name, tensor, is_in_place ? file : NULL};
}

static NamedTensors read_folder(Arena *arena, const char *path, const Graph *graph) {
    Names names = folder_list(arena, path);
    if (!has_tensor_files(names) && required_input_count(graph) > 0)
        fail("the folder holds no input_N.pb, .npy or .npz files, nor folders of them");
    bool holds_pb = any_name(names, is_pb_name);
    NamedTensors tensors = {0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (!(holds_pb ? is_pb_name(name) : is_npy_name(name)))
            continue;
        Subject subject;
        subject_open_text(&subject, name);
        const InputFile *file = open_data(arena, path_join(arena, path, name));
        PUSH(arena, tensors,
             holds_pb ? read_pb(arena, file, (size_t)pb_position(name), graph)
                      : read_npy(arena, file, without_npy(arena, name)));
        subject_close(&subject);
    }
    return tensors;
}

// NumPy's files are known by their content, so that they may come on a pipe.
static NamedTensors read_file(Arena *arena, const char *path, const Graph *graph) {
    const InputFile *file = open_data(arena, path);
    NamedTensors tensors = {0};
    if (is_npz(file->bytes)) {
        tensors = npz_read(arena, file);
        if (tensors.count == 1 && same(tensors.items[0].name, "arr_0") &&
            !graph_input_named(graph, "arr_0"))
            tensors.items[0].name = only_input_name(graph);
    } else if (is_npy(file->bytes)) {
        PUSH(arena, tensors, read_npy(arena, file, NULL));
        tensors.items[0].name = only_input_name(graph);
    } else if (path_has_suffix(path, ".pb")) {
        long position = pb_position(path_basename(path));
        PUSH(arena, tensors, read_pb(arena, file, (size_t)MAX(position, 0), graph));
    } else if (file->bytes.size == 0) {
        fail("the file is empty");
    } else {
        fail("it is not an .npz or .npy file; write one with numpy.savez");
    }
    return tensors;
}

static void refuse_repeats(NamedTensors tensors) {
    Arena *scratch = scratch_arena();
    Map seen = {0};
    for (size_t i = 0; i < tensors.count; i++) {
        if (map_get(&seen, tensors.items[i].name))
            fail("it gives '%s' twice", tensors.items[i].name);
        map_put(scratch, &seen, tensors.items[i].name, &tensors.items[i]);
    }
    arena_free(scratch);
}

NamedTensors data_read(Arena *arena, const char *path, const Graph *graph) {
    Subject subject;
    subject_open_text(&subject, path);
    NamedTensors tensors =
        is_folder(path) ? read_folder(arena, path, graph) : read_file(arena, path, graph);
    refuse_repeats(tensors);
    subject_close(&subject);
    return tensors;
}
