// A float literal that is held as codes: element = (code - zero point) * scale. It takes no memory
// of its own. Reading it gives floats, as for any literal, and a kernel may read the codes instead.
#pragma once

#include "base/limits.h"
#include "ir/literal.h"

typedef struct {
    int64_t size;
    int64_t code_stride;
    int64_t block, parameter_stride; // so many neighbours share a scale and a zero point
} QuantizedAxis;

// The elements lie in row-major order of these axes, whatever dims the literal has been given.
typedef struct Quantization {
    const Literal *codes;        // held as one of CODE_TYPES
    const Literal *scale, *zero; // dense, and exact as they are held. The zero point may be null
    int common_zero;             // the zero point then
    DType rounded_to;            // a half type that each element passes through; or unset
    int rank;
    QuantizedAxis axes[MAX_RANK];
} Quantization;

// Copies the description. The literal has the dims of its axes.
Literal *quantized_new(Arena *arena, DType dtype, const Quantization *quantization);
// Axis i of the result is axis order[i] of the literal. Null if its dims are no longer its axes.
Literal *quantized_transposed(Arena *arena, const Literal *literal, const int64_t *order);
// The first so many along each axis; null likewise.
Literal *quantized_cropped(Arena *arena, const Literal *literal, const int64_t *dims);
Literal *quantized_rounded_to(Arena *arena, const Literal *literal, DType half);

// Where an element's code, and its scale and zero point, lie among their kind.
typedef struct {
    int64_t code, parameter;
} QuantizedPlace;
QuantizedPlace quantized_place(const Quantization *quantization, int64_t element);
// Whether cutting the elements into rows of that length cuts no axis. An element's place is then
// the sum of its row's and its column's.
bool quantized_has_rows(const Quantization *quantization, int64_t length);

float quantized_scale(const Quantization *quantization, int64_t parameter);
float quantized_zero(const Quantization *quantization, int64_t parameter);
void round_through(DType half, float *values, int64_t count);
// As fp32 or a half type. Not threaded, and evicts nothing.
void quantized_read(const Quantization *quantization, int64_t first, int64_t count, DType dtype,
                    void *elements);
