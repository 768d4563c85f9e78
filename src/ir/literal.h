// A tensor stored in a model: an initializer, or an attribute's value. It is immutable, and its
// bytes usually lie unaligned in a mapped file.
#pragma once

#include "base/input_file.h"
#include "ir/type.h"

typedef struct Literal {
    DType dtype;
    // The type of `bytes`. Where it differs from `dtype`, elements are converted as they are
    // read, so narrowing a weight costs no memory.
    DType held_as;
    size_t rank;
    const int64_t *dims;
    int64_t count;
    Bytes bytes;           // little-endian and packed, as in ONNX's raw_data; empty for strings
    const InputFile *file; // holds the bytes; null if an arena does
    // Set for a sparse tensor, whose `bytes` are empty.
    const struct Literal *sparse_values, *sparse_indices;
    const void *origin; // see ir.h
    // Set for floats that are held as codes (quantized.h). Their own `bytes` are empty.
    const struct Quantization *quantization;
    // The same for a sum that is computed as it is read (low_rank.h).
    const struct LowRankSum *sum;
} Literal;

// The product of the dims. Fails if one is negative or the tensor could not be addressed.
int64_t dims_count(const int64_t *dims, size_t rank);

// Copies the dims and the elements, which are as a tensor has them.
Literal *literal_new(Arena *arena, DType dtype, size_t rank, const int64_t *dims, const void *data);
Literal *literal_without_data(Arena *arena, DType dtype, size_t rank, const int64_t *dims);
// The same numbers as another type: fp32 as a half type, or a half type as fp32.
Literal *literal_retyped(Arena *arena, const Literal *literal, DType dtype);

// Whether it is fp32 that is held in a half type.
static inline bool literal_is_widened(const Literal *literal) {
    return literal->dtype == DTYPE_F32 && dtype_in(literal->held_as, HALVES);
}

// Whether `bytes` are what a tensor of it would hold, aligned or not.
static inline bool literal_lies_as_tensor(const Literal *literal) {
    return literal->held_as == literal->dtype && literal->bytes.size > 0 &&
           !dtype_is_sub_byte(literal->dtype);
}

size_t literal_size(const Literal *literal); // in bytes, as `dtype`, dense

// Copy elements of a dense literal, as a tensor has them, then evict the pages they lay on.
void literal_read(const Literal *literal, int64_t first, int64_t count, void *elements);
// The same from fp32 or a half type, as fp32.
void literal_read_floats(const Literal *literal, int64_t first, int64_t count, float *floats);

// All the elements as `dtype`, dense and aligned. They are copied only if that takes a copy.
const void *literal_elements(Arena *arena, const Literal *literal);
