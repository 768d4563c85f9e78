// Kernels that keep a quantised constant (ir/quantized.h) from being resident as floats, whichever
// backend does the work.
#pragma once

#include "runtime/backend.h"

// The node's inputs that are such constants.
InputSet quantized_inputs(const Node *node);

// A Gather from such a table dequantises the rows that it picks. Any factor that `kernel` has not
// packed is dequantised for the length of each call. Returns `kernel` if neither applies.
const Kernel *kernel_reading_codes(Arena *arena, const Node *node, const Kernel *kernel);
