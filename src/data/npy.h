// NumPy's .npy format, versions 1 to 3.
#pragma once

#include "base/input_file.h"
#include "ops/tensor.h"

bool is_npy(Bytes file);

// The tensor points into `file`, unless its order, byte order or alignment takes a copy.
Tensor npy_decode(Arena *arena, Bytes file);

// The file is the header and then the data, which is usually the tensor's own.
typedef struct {
    Bytes header, data;
} Npy;

// NumPy has no bf16, so that is written as fp32.
Npy npy_encode(Arena *arena, const char *name, const Tensor *tensor);
