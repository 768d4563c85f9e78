#include "ops/fused/scores.h"

#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"
#include "ops/layers/softmax.h"

static double exponentiate_float(void *scores, int64_t count) {
    return row_exponentials(scores, scores, count, row_max(scores, count));
}

static double exponentiate_double(void *row, int64_t count) {
    double *scores = row, largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++)
        largest = MAX(scores[i], largest);
    for (int64_t i = 0; i < count; i++)
        sum += scores[i] = exp(scores[i] - largest);
    return sum;
}

#define DEFINE_SCORE_MATH(name, type, tanh_of)                                                     \
    typedef type Real_##type;                                                                      \
                                                                                                   \
    VECTORIZED static void add_mask_##type(void *row, int64_t count, double scale,                 \
                                           const void *mask, int64_t step) {                       \
        Real_##type *restrict scores = row;                                                        \
        const Real_##type *bias = mask;                                                            \
        if (step == 0)                                                                             \
            for (int64_t i = 0; i < count; i++)                                                    \
                scores[i] = scores[i] * (type)scale + bias[0];                                     \
        else                                                                                       \
            for (int64_t i = 0; i < count; i++)                                                    \
                scores[i] = scores[i] * (type)scale + bias[i];                                     \
    }                                                                                              \
                                                                                                   \
    VECTORIZED static void cap_##type(void *row, float *restrict slopes, int64_t count,            \
                                      double scale, double cap) {                                  \
        Real_##type *restrict scores = row;                                                        \
        for (int64_t i = 0; i < count; i++) {                                                      \
            type ratio = tanh_of(scores[i] * (type)scale / (type)cap);                             \
            if (slopes)                                                                            \
                slopes[i] = (float)(1 - ratio * ratio);                                            \
            scores[i] = ratio * (type)cap;                                                         \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    VECTORIZED static void scale_rows_##type(void *rows, int64_t count, int64_t width,             \
                                             const double *factors) {                              \
        Real_##type *row = rows;                                                                   \
        for (int64_t i = 0; i < count; i++, row += width) {                                        \
            type factor = (type)factors[i];                                                        \
            for (int64_t j = 0; j < width; j++)                                                    \
                row[j] *= factor;                                                                  \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static bool hides_all_##type(const void *mask, int64_t count, int64_t step) {                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            if (((const Real_##type *)mask)[i * step] != -INFINITY)                                \
                return false;                                                                      \
        return true;                                                                               \
    }                                                                                              \
                                                                                                   \
    static const ScoreMath name = {add_mask_##type, cap_##type, exponentiate_##type,               \
                                   scale_rows_##type, hides_all_##type}

DEFINE_SCORE_MATH(IN_FP32, float, vector_tanh);
DEFINE_SCORE_MATH(IN_FP64, double, tanh);

const ScoreMath *score_math(DType dtype) {
    return dtype == DTYPE_F64 ? &IN_FP64 : &IN_FP32;
}
