// NumPy's .npz format: a zip archive of NAME.npy files.
#pragma once

#include "base/output_file.h"
#include "data/data.h"

bool is_npz(Bytes file);
NamedTensors npz_read(Arena *arena, const InputFile *file);
// Uncompressed, and the same bytes each time. Of tensors with one name, the last is kept.
void npz_write(OutputFile *file, const NamedTensor *tensors, size_t count);
