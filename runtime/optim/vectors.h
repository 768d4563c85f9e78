// Passes over long fp32 vectors. Each gives the same bits on any CPU and any number of threads.
#pragma once

#include "ops/tensor.h"

// The L2 norm of `factor` times the vector. It is not finite if an element is not.
double vector_norm(const float *vector, int64_t count, float factor);
void vector_scale(float *vector, int64_t count, float factor);
void vector_add_scaled(float *sum, const float *term, int64_t count, float factor);

// The index of the first element that is NaN or outside [low, high]; `count` if there is none.
int64_t vector_find_outside(const float *vector, int64_t count, float low, float high);

typedef enum { ALL_FINITE, HAS_INFINITY, HAS_NAN } Finiteness;
// The worst element of a tensor of any kind and type. The elements must be there.
Finiteness tensor_finiteness(const Tensor *tensor);
