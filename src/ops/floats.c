#include "ops/floats.h"

#include "base/vectorize.h"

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

Moments floats_moments(const float *x, int64_t count, bool is_centered) {
    float mean = is_centered ? (float)(floats_sum(x, count) / (double)count) : 0;
    return (Moments){mean, floats_centered_dot(x, mean, x, mean, count) / (double)count};
}
