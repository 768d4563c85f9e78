// The instruction set that kernels may use. It is what oneDNN finds, so ONEDNN_MAX_CPU_ISA limits
// oneDNN's kernels and ampc's own alike.
#pragma once

#include <stdbool.h>

#include "ops/arithmetic.h"

// Each includes those before it. Arm64 has the baseline, which is NEON there.
typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512 } Isa;

Isa isa_in_use(void);
// Whether this CPU multiplies bf16 faster than fp32.
bool isa_has_fast_bf16(void);
