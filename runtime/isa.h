// The instruction set that kernels may use. It is what oneDNN finds, so ONEDNN_MAX_CPU_ISA limits
// oneDNN's kernels and ampc's own alike.
#pragma once

#include <stdbool.h>

#include "ir/type.h"
#include "ops/arithmetic.h"

// From ISA_SSE2 on, each includes those before it.
typedef enum { ISA_NEON, ISA_SSE2, ISA_AVX2, ISA_AVX512, ISA_COUNT } Isa;

Isa isa_in_use(void);
// Whether oneDNN generates code that multiplies the half type here, if only by emulating it.
bool isa_has_kernels_for(DType half);
// Whether this CPU multiplies bf16 faster than fp32.
bool isa_has_fast_bf16(void);
