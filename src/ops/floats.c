#include "ops/floats.h"

#include <math.h>

#include "base/vectorize.h"
#include "ops/layers/reals.h"

enum { FP32_TERMS = 1024 }; // spread over a vector's lanes, that many add up accurately

VECTORIZED double floats_sum(const float *x, int64_t count) {
    double sum = 0;
    for (int64_t first = 0; first < count; first += FP32_TERMS) {
        int64_t end = MIN(first + FP32_TERMS, count);
        float part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t i = first; i < end; i++)
            part += x[i];
        sum += part;
    }
    return sum;
}

VECTORIZED double floats_centered_dot(const float *x, float x_center, const float *y,
                                      float y_center, int64_t count) {
    double sum = 0;
    for (int64_t first = 0; first < count; first += FP32_TERMS) {
        int64_t end = MIN(first + FP32_TERMS, count);
        float part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t i = first; i < end; i++)
            part += (x[i] - x_center) * (y[i] - y_center);
        sum += part;
    }
    return sum;
}

// The sum of (x - center) or of its square. fp32 adds a short run accurately, in many lanes at
// once.
INLINED double sum_around(const float *x, int64_t count, float center, bool squares) {
    enum { LANES = 32, RUN = 32 * LANES };
    double sum = 0;
    int64_t i = 0;
    while (i + LANES <= count) {
        float parts[LANES] = {0};
        for (int64_t end = MIN(i + RUN, count); i + LANES <= end; i += LANES) {
#pragma omp simd
            for (int j = 0; j < LANES; j++)
                parts[j] += (x[i + j] - center) * (squares ? x[i + j] - center : 1);
        }
#pragma omp simd reduction(+ : sum)
        for (int j = 0; j < LANES; j++)
            sum += parts[j];
    }
    for (; i < count; i++)
        sum += (double)(x[i] - center) * (squares ? x[i] - center : 1);
    return sum;
}

VECTORIZED Moments floats_moments(const float *x, int64_t count, bool centers) {
    float mean = centers ? (float)(sum_around(x, count, 0, false) / (double)count) : 0;
    float rest = centers ? (float)(sum_around(x, count, mean, false) / (double)count) : 0;
    double variance = sum_around(x, count, mean, true) / (double)count - (double)rest * rest;
    if (isnormal((float)variance))
        return (Moments){mean, rest, fabs(variance)};
    Reals reals = {(void *)x}; // fp32 may have overflowed or underflowed
    mean = centers ? (float)(reals_sum(reals, count) / (double)count) : 0;
    return (Moments){mean, 0, reals_squared_distance(reals, count, mean) / (double)count};
}
