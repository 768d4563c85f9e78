// The .pb files of ONNX's test data, each a TensorProto, a SequenceProto or an OptionalProto.
#pragma once

#include "base/input_file.h"
#include "base/output_file.h"
#include "ops/tensor.h"

const char *value_file_name(Arena *arena, const InputFile *file); // "" if it has none

// The bytes do not say which message they are, so the value's declared type has to.
Tensor value_file_read(Arena *arena, const InputFile *file, Type declared);
void value_file_write(OutputFile *file, const char *name, Type declared, const Tensor *value);
