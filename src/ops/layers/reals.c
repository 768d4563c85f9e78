#include "ops/layers/reals.h"

#include <math.h>

#include "base/vectorize.h"

double *doubles_of(Arena *arena, const Tensor *tensor) {
    int64_t count = tensor_count(tensor);
    double *doubles = arena_buffer(arena, (size_t)count, sizeof *doubles);
    convert_elements(DTYPE_F64, doubles, tensor->dtype, tensor->data, count);
    return doubles;
}

// Summing in blocks keeps fp64 data accurate too, however few lanes a vector has.
enum { BLOCK = 512 };

VECTORIZED double reals_sum(Reals x, int64_t count) {
    double sum = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t end = MIN(first + BLOCK, count);
        double part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t i = first; i < end; i++)
            part += real_at(x, i);
        sum += part;
    }
    return sum;
}

VECTORIZED double reals_squared_distance(Reals x, int64_t count, double center) {
    double sum = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t end = MIN(first + BLOCK, count);
        double part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t i = first; i < end; i++) {
            double distance = real_at(x, i) - center;
            part += distance * distance;
        }
        sum += part;
    }
    return sum;
}

double reals_norm(Reals x, int64_t count, int64_t p) {
    if (p == 2)
        return sqrt(reals_squared_distance(x, count, 0));
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double magnitude = fabs(real_at(x, i));
        sum += p == 1 ? magnitude : pow(magnitude, (double)p);
    }
    return pow(sum, 1 / (double)p);
}

VECTORIZED void reals_rescale(Reals y, Reals x, int64_t count, double center, double factor,
                              double shift) {
    for (int64_t i = 0; i < count; i++)
        real_set(y, i, (real_at(x, i) - center) * factor + shift);
}
