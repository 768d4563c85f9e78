// NumPy's .npz format: a zip archive of NAME.npy files.
#pragma once

#include "base/output_file.h"
#include "data/data.h"

bool is_npz(Bytes file);

// An archive that is open until its arena ends, and its arrays in their order.
typedef struct {
    struct Archive *archive;
    const InputFile *file;
    Names names;
    VEC(uint64_t) members; // the archive's number for each
} Npz;

Npz npz_open(Arena *arena, const InputFile *file);
// Unpacks the arrays that are chosen, or only their headers. The tensors borrow their names.
NamedTensors npz_read(Arena *arena, const Npz *npz, const bool *is_chosen, bool with_elements);

// Uncompressed, and the same bytes each time. Of tensors with one name, the last is kept.
void npz_write(OutputFile *file, const NamedTensor *tensors, size_t count);
