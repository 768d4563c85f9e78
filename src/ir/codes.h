// Numbers of at most 8 bits, as quantised models have them. A code is the bits of one. ONNX packs
// codes without gaps, lowest bits first, and a tensor at run time has each in the low bits of a
// byte.
#pragma once

#include "ir/type.h"

enum { CODE_COUNT = 256 };

// The value of each byte as a code of one of CODE_TYPES. Bits above the code's are ignored.
const float *code_values(DType dtype);

int minifloat_mantissa_bits(DType dtype);

// The sign bit of a signed integer's code; 0 for any other type.
static inline unsigned code_sign(DType dtype) {
    bool is_signed = dtype_in(dtype, ONLY(DTYPE_I8) | ONLY(DTYPE_I4) | ONLY(DTYPE_I2));
    return is_signed ? 1U << (dtype_bits(dtype) - 1) : 0;
}

typedef enum { EXPONENT_UP, EXPONENT_DOWN, EXPONENT_NEAREST } ExponentRounding;

// How a number becomes a minifloat. The zeroed struct has ONNX's defaults.
typedef struct {
    bool overflows;        // to infinity or NaN, where the type has those. Otherwise it saturates
    ExponentRounding mode; // for float8e8m0. The others round to nearest even
} MinifloatRounding;

uint8_t minifloat_from_double(DType dtype, double number, MinifloatRounding rounding);

void codes_unpack(uint8_t *codes, const uint8_t *packed, unsigned bits, int64_t first,
                  int64_t count);
// May work in place.
void codes_pack(uint8_t *packed, const uint8_t *codes, unsigned bits, int64_t count);

static inline size_t packed_size(unsigned bits, int64_t count) {
    return ((size_t)count * bits + 7) / 8;
}

static inline uint8_t code_at(const uint8_t *packed, unsigned bits, int64_t i) {
    size_t at = (size_t)i * bits;
    unsigned window = packed[at / 8];
    if (at % 8 + bits > 8)
        window |= (unsigned)packed[at / 8 + 1] << 8;
    return (uint8_t)(window >> at % 8 & ((1U << bits) - 1));
}
