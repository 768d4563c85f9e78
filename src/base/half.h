// fp16 and bf16. Narrowing rounds to nearest even, overflows to infinity and keeps NaN a NaN.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum { HALF_FP16, HALF_BF16 } HalfFormat;

// The scalar forms define the results; the array forms give the same bits.
uint16_t half_from_float(HalfFormat format, float value);
uint16_t half_from_double(HalfFormat format, double value); // rounds once
float half_to_float(HalfFormat format, uint16_t bits);

// Vectorised, and threaded when large. The arrays need no alignment.
void half_narrow(HalfFormat format, void *halves, const void *floats, size_t count);
void half_widen(HalfFormat format, void *floats, const void *halves, size_t count);
