// For kernels that take any float type: a range of a tensor at a time, as fp32. A tensor that is
// fp32 is used where it lies; any other passes through a buffer that is small enough for the cache.
#pragma once

#include "base/arena.h"
#include "ir/literal.h"
#include "ops/tensor.h"

static inline float *floats_new(Arena *arena, int64_t count) {
    return arena_buffer(arena, (size_t)count, sizeof(float));
}

static inline Tensor floats_tensor(Arena *arena, Shape shape) {
    return (Tensor){
        .dtype = DTYPE_F32, shape, floats_new(arena, dims_count(shape.dims, (size_t)shape.rank))};
}

static inline float *floats_zeroed(Arena *arena, int64_t count) {
    return NEW_ARRAY(arena, float, count);
}

static inline void floats_copy(float *to, const Tensor *tensor, int64_t first, int64_t count) {
    convert_elements(DTYPE_F32, to, tensor->dtype, element_at(tensor, first), count);
}

static inline const float *floats_read(const Tensor *tensor, int64_t first, int64_t count,
                                       float *buffer) {
    if (tensor->dtype == DTYPE_F32)
        return element_at(tensor, first);
    floats_copy(buffer, tensor, first, count);
    return buffer;
}

// Where to compute the elements that floats_write() is then given.
static inline float *floats_target(const Tensor *tensor, int64_t first, float *buffer) {
    return tensor->dtype == DTYPE_F32 ? element_at(tensor, first) : buffer;
}

static inline void floats_write(const Tensor *tensor, int64_t first, int64_t count,
                                const float *from) {
    if (from != element_at(tensor, first))
        convert_elements(tensor->dtype, element_at(tensor, first), DTYPE_F32, from, count);
}

// A whole tensor, for parameters and rare paths.
static inline const float *floats_of(Arena *arena, const Tensor *tensor) {
    int64_t count = tensor_count(tensor);
    return floats_read(tensor, 0, count, floats_new(arena, tensor->dtype == DTYPE_F32 ? 0 : count));
}

// Zeros to add a whole tensor up in, for floats_write().
static inline float *floats_accumulator(Arena *arena, const Tensor *tensor) {
    if (tensor->dtype != DTYPE_F32)
        return floats_zeroed(arena, tensor_count(tensor));
    return memset(tensor->data, 0, tensor_size(tensor));
}

double floats_sum(const float *x, int64_t count);
// The sum of (x - x_center) * (y - y_center).
double floats_centered_dot(const float *x, float x_center, const float *y, float y_center,
                           int64_t count);

typedef struct {
    float mean, rest; // the rest is what fp32 lost of a mean that is large beside the deviation
    double variance;
} Moments;

// Unless it `centers`, the mean is taken to be 0.
Moments floats_moments(const float *x, int64_t count, bool centers);
