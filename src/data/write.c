// Writing a run's outputs.
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/claim.h"
#include "data/data.h"
#include "data/folder.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/value_file.h"

static void write_named(Arena *arena, const char *path, const NamedTensor *tensors, size_t count) {
    OutputFile *file = output_file_open(arena, path);
    npz_write(file, tensors, count);
    output_file_commit(file);
}

static void write_npz(Arena *arena, const char *path, const Graph *graph, const Tensor *outputs) {
    size_t count = graph->results->input_count;
    NamedTensor *tensors = NEW_ARRAY(arena, NamedTensor, count);
    for (size_t i = 0; i < count; i++)
        tensors[i] = (NamedTensor){graph->outputs[i].value->name, outputs[i]};
    write_named(arena, path, tensors, count);
}

static void write_npy(Arena *arena, const char *path, const Graph *graph, const Tensor *outputs) {
    if (graph->results->input_count != 1)
        fail("%s: an .npy file holds one array, but the model has %zu outputs; write an .npz", path,
             graph->results->input_count);
    Npy npy = npy_encode(arena, graph->outputs[0].value->name, &outputs[0]);
    OutputFile *file = output_file_open(arena, path);
    output_file_write(file, npy.header.data, npy.header.size);
    output_file_write(file, npy.data.data, npy.data.size);
    output_file_commit(file);
}

// Does nothing to a folder that got its files.
static void remove_if_empty(void *folder) {
    rmdir(folder);
}

// A link's absent target is made, as a file's would be.
static void make_folder(Arena *arena, const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    const char *target = output_path_target(arena, arena_string(arena, path, length));
    if (mkdir(target, 0777) != 0)
        fail_errno("cannot make the folder %s", path);
    arena_defer(arena, remove_if_empty, (void *)target);
}

static const char *output_path(Arena *arena, const char *folder, size_t i) {
    return path_join(arena, folder, arena_format(arena, "output_%zu.pb", i));
}

static void write_folder(Arena *arena, const char *path, const Graph *graph,
                         const Tensor *outputs) {
    if (!is_folder(path))
        make_folder(arena, path);
    size_t count = graph->results->input_count;
    OutputFile **files = NEW_ARRAY(arena, OutputFile *, count);
    for (size_t i = 0; i < count; i++) {
        const Declaration *output = &graph->outputs[i];
        files[i] = output_file_open(arena, output_path(arena, path, i));
        value_file_write(files[i], output->value->name, output->type, &outputs[i]);
        output_file_close(files[i]);
    }
    output_files_commit(files, count);
}

void data_claim_outputs(Claims *claims, const char *name, const char *path, const Graph *graph) {
    claim_output(claims, ROLE_OTHER, name, path);
    if (path_has_suffix(path, ".npz") || path_has_suffix(path, ".npy") || !is_folder(path))
        return;
    Arena *scratch = scratch_arena();
    for (size_t i = 0; i < graph->results->input_count; i++)
        claim_output(claims, ROLE_OTHER, name, output_path(scratch, path, i));
    arena_free(scratch);
}

void data_add_sample(const char *folder, NamedTensors tensors, int64_t *number) {
    Arena *scratch = scratch_arena();
    if (!is_folder(folder))
        make_folder(scratch, folder);
    const char *path = NULL;
    do
        path = path_join(scratch, folder, arena_format(scratch, "%" PRId64 ".npz", ++*number));
    while (lstat(path, &(struct stat){0}) == 0);
    write_named(scratch, path, tensors.items, tensors.count);
    arena_free(scratch);
}

void data_write(const char *path, const Graph *graph, const Tensor *outputs) {
    Arena *scratch = scratch_arena();
    if (path_has_suffix(path, ".npz"))
        write_npz(scratch, path, graph, outputs);
    else if (path_has_suffix(path, ".npy"))
        write_npy(scratch, path, graph, outputs);
    else
        write_folder(scratch, path, graph, outputs);
    arena_free(scratch);
}
