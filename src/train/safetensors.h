// The safetensors format: a header's size in 8 bytes, the header as JSON, then the tensors' bytes.
#pragma once

#include "base/input_file.h"
#include "base/json.h"
#include "base/output_file.h"
#include "data/data.h"

typedef struct {
    NamedTensors tensors; // whose data lies in the file's bytes, and may be unaligned
    json_t *metadata;     // an object of strings, or null
} Safetensors;

// Fails unless the bytes are sound and every one of them is accounted for.
Safetensors safetensors_read(Arena *arena, Bytes bytes);
void safetensors_write(OutputFile *file, const Safetensors *contents);
