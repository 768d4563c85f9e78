// What products and convolutions multiply. Their sums are always fp32.
#pragma once

typedef enum {
    ARITHMETIC_AUTO, // half for a bf16 model if the CPU has fast bf16, and else fp32
    ARITHMETIC_FP32,
    ARITHMETIC_HALF,
} Arithmetic;
