// Tensors in files: the inputs that users bring, and the outputs that they get.
#pragma once

#include "ir/ir.h"
#include "ops/tensor.h"

typedef struct {
    const char *name;
    Tensor tensor;
    const InputFile *file; // set if the elements lie in it
} NamedTensor;
typedef VEC(NamedTensor) NamedTensors;

typedef struct {
    const char *path;
    const char *name; // within a folder of several samples; null for a lone sample
} Sample;
typedef VEC(Sample) Samples;

// The samples at a path, in natural order (2 before 10): one for an .npz, an .npy or a folder of
// input_N.pb or NAME.npy files, and one for each member of a folder of those. The graph's
// inputs tell a folder of NAME.npy from one of samples. Faults show when a sample is read.
Samples data_samples(Arena *arena, const char *path, const Graph *graph);

// A sample's tensors as they were stored. Those that the files do not name (input_N.pb, a lone
// .npy or arr_0) are named after the graph's inputs that have no initializer, whose declarations
// also tell whether a .pb file holds a tensor, a sequence or an optional.
NamedTensors data_read(Arena *arena, const char *path, const Graph *graph);

// Writes one tensor per graph output, whole or not at all: to an .npz, to an .npy if there is one
// output, and otherwise as output_N.pb in a folder, which is made if need be.
void data_write(const char *path, const Graph *graph, const Tensor *outputs);
