// NumPy's .npy format, versions 1 to 3.
#pragma once

#include "base/input_file.h"
#include "ops/tensor.h"

bool is_npy(Bytes file);

// The tensor points into `file`, unless its order, byte order or alignment takes a copy.
Tensor npy_decode(Arena *arena, Bytes file);

// How long the header is, judging by a file's beginning.
size_t npy_header_size(Bytes beginning);
// A tensor without elements, from a beginning that holds the header.
Tensor npy_describe(Bytes beginning);

// The file is the header and then the data, which is usually the tensor's own.
typedef struct {
    Bytes header, data;
} Npy;

// NumPy has no bf16, so that is written as fp32.
Npy npy_encode(Arena *arena, const char *name, const Tensor *tensor);
