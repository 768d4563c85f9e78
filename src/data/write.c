// Writing a run's outputs.
#include <sys/stat.h>
#include <unistd.h>

#include "data/data.h"
#include "data/folder.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/value_file.h"

static void write_npz(Arena *arena, const char *path, const Graph *graph, const Tensor *outputs) {
    size_t count = graph->results->input_count;
    NamedTensor *tensors = NEW_ARRAY(arena, NamedTensor, count);
    for (size_t i = 0; i < count; i++)
        tensors[i] = (NamedTensor){graph->outputs[i].value->name, outputs[i]};
    OutputFile *file = output_file_open(arena, path);
    npz_write(file, tensors, count);
    output_file_commit(file);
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

static void write_folder(Arena *arena, const char *path, const Graph *graph,
                         const Tensor *outputs) {
    if (!is_folder(path)) {
        if (mkdir(path, 0777) != 0)
            fail_errno("cannot make the folder %s", path);
        arena_defer(arena, remove_if_empty, (void *)path);
    }
    size_t count = graph->results->input_count;
    OutputFile **files = NEW_ARRAY(arena, OutputFile *, count);
    for (size_t i = 0; i < count; i++) {
        const Declaration *output = &graph->outputs[i];
        const char *name = arena_format(arena, "output_%zu.pb", i);
        files[i] = output_file_open(arena, path_join(arena, path, name));
        value_file_write(files[i], output->value->name, output->type, &outputs[i]);
        output_file_flush(files[i]);
    }
    for (size_t i = 0; i < count; i++)
        output_file_commit(files[i]);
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
