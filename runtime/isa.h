// The instruction set that kernels may use. It is what oneDNN finds, so ONEDNN_MAX_CPU_ISA limits
// oneDNN's kernels and ampc's own alike.
#pragma once

#include <stdbool.h>

// Each includes those before it. Arm64 has the baseline, which is NEON there.
typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512 } Isa;

Isa isa_in_use(void);
// Whether this CPU multiplies bf16 faster than fp32.
bool isa_has_fast_bf16(void);

// What products and convolutions multiply. Their sums are always fp32.
typedef enum {
    ARITHMETIC_AUTO, // half for a bf16 model if the CPU has fast bf16, and else fp32
    ARITHMETIC_FP32,
    ARITHMETIC_HALF,
} Arithmetic;
