// Tensors in files: the inputs that users bring, and the outputs that they get.
#pragma once

#include "data/folder.h"
#include "ir/ir.h"
#include "ops/tensor.h"

typedef struct {
    const char *name;
    Tensor tensor;
    const InputFile *file; // set if the elements lie in it
} NamedTensor;
typedef VEC(NamedTensor) NamedTensors;

// What a command wants of its data, and how it names the tensors that their files do not.
typedef struct {
    Map names;                          // of the arrays to read
    Map inputs;                         // the declaration of each of the graph's inputs
    VEC(const Declaration *) positions; // the inputs that have no initializer
    bool needs_labels;                  // so that no lone array is a sample
} Wanted;

// With no names yet.
Wanted wanted_new(Arena *arena, const Graph *graph);

typedef struct {
    const char *path;
    const char *name; // within a folder of several samples; null for a lone sample
} Sample;
typedef VEC(Sample) Samples;

// The samples at a path, in natural order (2 before 10): one for an .npz, an .npy or a folder of
// input_N.pb or NAME.npy files, and one for each member of a folder of those. Faults show when a
// sample is read. `unread` receives the .npy files that lie beside the members.
Samples data_samples(Arena *arena, const char *path, const Wanted *wanted, Names *unread);

// A sample's tensors as they were stored. Those that the files do not name (input_N.pb, a lone
// .npy or arr_0) are named by position. Arrays that are not wanted are neither opened nor unpacked.
typedef struct {
    NamedTensors tensors;
    Names unread;
} Arrays;

// `files` holds the files in which elements lie, and `arena` all else.
Arrays data_read(Arena *arena, Arena *files, const char *path, const Wanted *wanted);
// The same for the types and shapes alone. The elements may be absent.
Arrays data_describe(Arena *arena, const char *path, const Wanted *wanted);
// The same for tensors in memory, which are borrowed.
Arrays data_select(Arena *arena, NamedTensors tensors, const Wanted *wanted);

// Adds N.npz to a folder of samples, which is made if need be. N is the first after `*number` that
// is free, and replaces that.
void data_add_sample(const char *folder, NamedTensors tensors, int64_t *number);

// Writes one tensor per graph output, whole or not at all: to an .npz, to an .npy if there is one
// output, and otherwise as output_N.pb in a folder, which is made if need be.
void data_write(const char *path, const Graph *graph, const Tensor *outputs);
