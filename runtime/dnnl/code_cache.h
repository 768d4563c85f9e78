// Sizes oneDNN's cache of generated code, which counts kernels of up to half a megabyte. A large
// one pays while shapes come back, and is only ballast while they are ever new.
#pragma once

#include "runtime/dnnl/operation.h"

// Call it before the operation's code is asked for. It leaves the cache alone if the user has
// chosen a size, or if the host program may share it.
void code_cache_expect(const Operation *operation);
