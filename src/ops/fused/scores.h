// The arithmetic on a row of attention's scores, for each type that attention computes in.
#pragma once

#include "ir/type.h"

typedef struct {
    // scores = scores * scale + mask. The mask has their type, and a step of 0 or 1.
    void (*add_mask)(void *scores, int64_t count, double scale, const void *mask, int64_t step);
    // scores = cap * tanh(scores * scale / cap). The slopes are the tanh's, and may be null.
    void (*cap)(void *scores, float *slopes, int64_t count, double scale, double cap);
    // Softmax, but for the division by the sum, which it returns.
    double (*exponentiate)(void *scores, int64_t count);
    void (*scale_rows)(void *rows, int64_t count, int64_t width, const double *factors);
    bool (*hides_all)(const void *mask, int64_t count, int64_t step);
} ScoreMath;

const ScoreMath *score_math(DType dtype); // fp32 or fp64
