// The strided copy, on which most data movement is built. It knows element sizes, not types. It
// merges axes, copies contiguous runs whole, transposes in blocks and is threaded when large.
#pragma once

#include "ops/tensor.h"

// Strides count elements and may be negative. A source stride of 0 repeats.
typedef struct {
    int64_t count, to_stride, from_stride;
} StridedAxis;

enum { MAX_STRIDED_AXES = 2 * MAX_RANK };

// Copies elements of `size` bytes. The axes come outermost first, and the copy is fastest when that
// is the destination's order. No element may be written twice, or be both read and written.
void strided_copy(size_t size, void *to, const void *from, const StridedAxis *axes, int rank);
// The same into a dense destination of the given shape.
void strided_read(size_t size, void *to, const Shape *shape, const void *from,
                  const int64_t *from_strides);
// Axis i of the dense destination is axis order[i] of the dense source.
void transpose_elements(size_t size, void *to, const void *from, const Shape *from_shape,
                        const int *order);
void copy_elements(size_t size, void *to, const void *from, int64_t count);
void fill_elements(size_t size, void *to, const void *element, int64_t count);

// A zero of any type.
#define ZERO_ELEMENT (&(const uint64_t){0})

// Calls a SIZED function with its first argument, a size in bytes, as a constant where that makes
// memcpy() a single move.
#define SIZED static inline __attribute__((always_inline))
#define CALL_SIZED(function, size, ...)                                                            \
    ((size) == 4   ? function(4, __VA_ARGS__)                                                      \
     : (size) == 2 ? function(2, __VA_ARGS__)                                                      \
     : (size) == 8 ? function(8, __VA_ARGS__)                                                      \
     : (size) == 1 ? function(1, __VA_ARGS__)                                                      \
                   : function(size, __VA_ARGS__))
