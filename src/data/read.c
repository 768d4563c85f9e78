// Finding samples, and naming their tensors.
#include <stdlib.h>

#include "data/data.h"
#include "data/folder.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/onnx.h"
#include "onnx/value_file.h"

// A mapping takes a page at least, and a process may have only so many.
enum { LARGEST_COPIED_FILE = 4096 };

typedef struct {
    Arena *arena, *files;
    const Wanted *wanted;
    bool with_elements;
    Arrays arrays;
} Reader;

Wanted wanted_new(Arena *arena, const Graph *graph) {
    Wanted wanted = {.inputs = graph_inputs_by_name(arena, graph)};
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer)
            PUSH(arena, wanted.positions, &graph->inputs.items[i]);
    return wanted;
}

static const char *only_input_name(const Wanted *wanted) {
    if (wanted->positions.count != 1)
        fail("it holds one unnamed array, but the model takes %zu inputs; give an .npz with an "
             "array for each input's name",
             wanted->positions.count);
    return wanted->positions.items[0]->value->name;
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

static bool names_an_input(Arena *arena, Names names, const Wanted *wanted) {
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (is_pb_name(name) ||
            (is_npy_name(name) && map_get(&wanted->inputs, without_npy(arena, name))))
            return true;
    }
    return false;
}

static bool is_sample(const char *path, const Wanted *wanted) {
    if (!is_folder(path))
        return path_has_suffix(path, ".npz") ||
               (is_npy_name(path) && wanted->positions.count == 1 && !wanted->needs_labels);
    Arena *scratch = scratch_arena();
    bool has_tensors = has_tensor_files(folder_list(scratch, path));
    arena_free(scratch);
    return has_tensors;
}

Samples data_samples(Arena *arena, const char *path, const Wanted *wanted, Names *unread) {
    Arena *scratch = scratch_arena();
    Names names = is_folder(path) ? folder_list(scratch, path) : (Names){0}, beside = {0};
    size_t members = names_an_input(scratch, names, wanted) ? 0 : names.count;
    Samples samples = {0};
    for (size_t i = 0; i < members; i++) {
        const char *member = path_join(arena, path, names.items[i]);
        if (is_sample(member, wanted))
            PUSH(arena, samples, (Sample){member, path_basename(member)});
        else if (is_npy_name(member))
            PUSH(arena, beside, path_basename(member));
    }
    *unread = samples.count ? beside : (Names){0};
    if (samples.count == 0)
        PUSH(arena, samples, (Sample){arena_format(arena, "%s", path), NULL});
    arena_free(scratch);
    return samples;
}

// Whether the array is wanted. If not, it is listed as unread.
static bool chooses(Reader *reader, const char *name) {
    if (map_get(&reader->wanted->names, name))
        return true;
    PUSH(reader->arena, reader->arrays.unread, arena_format(reader->arena, "%s", name));
    return false;
}

static void add(Reader *reader, const char *name, Tensor tensor, const InputFile *file) {
    bool lies_in_file = file && file->is_mapped &&
                        (uintptr_t)tensor.data - (uintptr_t)file->bytes.data < file->bytes.size;
    PUSH(
        reader->arena, reader->arrays.tensors,
        (NamedTensor){arena_format(reader->arena, "%s", name), tensor, lies_in_file ? file : NULL});
}

// The file is held in a scratch arena, until keep_file().
static const InputFile *open_data(Arena *scratch, const char *path) {
    const InputFile *file = input_file_open(scratch, path);
    refuse_stand_in(file->bytes);
    return file;
}

// Makes a file last as long as the tensors that will point into it. It ends the scratch arena.
static const InputFile *keep_file(const Reader *reader, Arena *scratch, const InputFile *file) {
    if (file->bytes.size > LARGEST_COPIED_FILE) {
        arena_move(scratch, file->is_mapped ? reader->files : reader->arena);
        return file;
    }
    Arena *arena = reader->arena;
    InputFile *copy = NEW(arena, InputFile);
    *copy = (InputFile){
        .path = arena_format(arena, "%s", file->path),
        .bytes = {arena_copy(arena, file->bytes.data, file->bytes.size, 1), file->bytes.size}};
    arena_free(scratch);
    return copy;
}

static void read_pb(Reader *reader, const InputFile *file, size_t position) {
    const Wanted *wanted = reader->wanted;
    const char *name = value_file_name(reader->arena, file);
    const Declaration *input = map_get(&wanted->inputs, name);
    if (!input && position < wanted->positions.count && !map_get(&wanted->names, name))
        input = wanted->positions.items[position];
    if (!input && !*name)
        fail("it names no input of the model, which has none at position %zu either", position);
    name = input ? input->value->name : name;
    Type type = input ? input->type : tensor_type(DTYPE_UNKNOWN); // as labels are
    if (chooses(reader, name))
        add(reader, name, value_file_read(reader->arena, file, type), file);
}

static Tensor read_npy(const Reader *reader, const InputFile *file) {
    return reader->with_elements ? npy_decode(reader->arena, file->bytes)
                                 : npy_describe(file->bytes);
}

static void read_folder(Reader *reader, const char *path) {
    Arena *scratch = scratch_arena();
    Names names = folder_list(scratch, path);
    if (!has_tensor_files(names) && reader->wanted->positions.count > 0)
        fail("the folder holds no input_N.pb, .npy or .npz files, nor folders of them");
    bool holds_pb = any_name(names, is_pb_name);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (holds_pb ? !is_pb_name(name)
                     : !is_npy_name(name) || !chooses(reader, without_npy(scratch, name)))
            continue;
        Subject subject;
        subject_open_text(&subject, name);
        Arena *holder = scratch_arena();
        const InputFile *file =
            keep_file(reader, holder, open_data(holder, path_join(scratch, path, name)));
        if (holds_pb)
            read_pb(reader, file, (size_t)pb_position(name));
        else
            add(reader, without_npy(scratch, name), read_npy(reader, file), file);
        subject_close(&subject);
    }
    arena_free(scratch);
}

// numpy.savez() calls the arrays that it got without a name arr_0, arr_1 and so on. If there is one
// such, it is for the only input.
static void name_unnamed_array(Names names, const Wanted *wanted) {
    const char **unnamed = NULL;
    if (map_get(&wanted->inputs, "arr_0") || (names.count > 1 && wanted->positions.count != 1))
        return;
    for (size_t i = 0; i < names.count; i++) {
        const Declaration *input = map_get(&wanted->inputs, names.items[i]);
        if (same(names.items[i], "arr_1") || (input && !input->value->initializer))
            return;
        if (same(names.items[i], "arr_0"))
            unnamed = &names.items[i];
    }
    if (unnamed)
        *unnamed = only_input_name(wanted);
}

static void read_npz(Reader *reader, Arena *scratch, const InputFile *file) {
    Npz npz = npz_open(scratch, file);
    name_unnamed_array(npz.names, reader->wanted);
    bool *is_chosen = NEW_ARRAY(scratch, bool, npz.names.count);
    for (size_t i = 0; i < npz.names.count; i++)
        is_chosen[i] = chooses(reader, npz.names.items[i]);
    NamedTensors tensors = npz_read(reader->arena, &npz, is_chosen, reader->with_elements);
    for (size_t i = 0; i < tensors.count; i++)
        tensors.items[i].name = arena_format(reader->arena, "%s", tensors.items[i].name);
    reader->arrays.tensors = tensors;
}

// NumPy's files are known by their content, so that they may come on a pipe.
static void read_file(Reader *reader, const char *path) {
    Arena *scratch = scratch_arena();
    const InputFile *file = open_data(scratch, path);
    if (is_npz(file->bytes)) {
        read_npz(reader, scratch, file);
        arena_free(scratch);
    } else if (is_npy(file->bytes)) {
        file = keep_file(reader, scratch, file);
        Tensor tensor = read_npy(reader, file);
        add(reader, only_input_name(reader->wanted), tensor, file);
    } else if (path_has_suffix(path, ".pb")) {
        long position = pb_position(path_basename(path));
        read_pb(reader, keep_file(reader, scratch, file), (size_t)MAX(position, 0));
    } else if (file->bytes.size == 0) {
        fail("the file is empty");
    } else {
        fail("it is not an .npz or .npy file; write one with numpy.savez");
    }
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

static Arrays read_sample(Reader reader, const char *path) {
    Subject subject;
    subject_open_text(&subject, path);
    (is_folder(path) ? read_folder : read_file)(&reader, path);
    refuse_repeats(reader.arrays.tensors);
    subject_close(&subject);
    return reader.arrays;
}

Arrays data_read(Arena *arena, Arena *files, const char *path, const Wanted *wanted) {
    return read_sample((Reader){arena, files, wanted, .with_elements = true}, path);
}

Arrays data_describe(Arena *arena, const char *path, const Wanted *wanted) {
    return read_sample((Reader){arena, arena, wanted}, path);
}

Arrays data_select(Arena *arena, NamedTensors tensors, const Wanted *wanted) {
    Reader reader = {arena, arena, wanted};
    for (size_t i = 0; i < tensors.count; i++)
        if (chooses(&reader, tensors.items[i].name))
            PUSH(arena, reader.arrays.tensors, tensors.items[i]);
    return reader.arrays;
}
