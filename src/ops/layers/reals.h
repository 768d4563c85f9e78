// fp32 or fp64 elements, seen as doubles. A kernel written against them serves both types and adds
// accurately. The compiler lifts the test of the type out of a small loop, and vectorises the rest.
#pragma once

#include "ops/tensor.h"

typedef struct {
    void *data;
    bool is_f64;
} Reals;

static inline Reals reals_of(const Tensor *tensor) {
    return (Reals){tensor->data, tensor->dtype == DTYPE_F64};
}

// The elements from `first` on.
static inline Reals reals_from(Reals reals, int64_t first) {
    int64_t size = reals.is_f64 ? sizeof(double) : sizeof(float);
    return (Reals){(char *)reals.data + first * size, reals.is_f64};
}

static inline double real_at(Reals reals, int64_t i) {
    return reals.is_f64 ? ((const double *)reals.data)[i] : ((const float *)reals.data)[i];
}

static inline void real_set(Reals reals, int64_t i, double value) {
    if (reals.is_f64)
        ((double *)reals.data)[i] = value;
    else
        ((float *)reals.data)[i] = (float)value;
}

// A copy of a tensor of any type, for parameters.
double *doubles_of(Arena *arena, const Tensor *tensor);

double reals_sum(Reals x, int64_t count);
// The sum of (x - center)^2. Around the mean it gives a variance that is free of cancellation.
double reals_squared_distance(Reals x, int64_t count, double center);
// (sum of |x|^p)^(1/p)
double reals_norm(Reals x, int64_t count, int64_t p);
// y = (x - center) * factor + shift
void reals_rescale(Reals y, Reals x, int64_t count, double center, double factor, double shift);
