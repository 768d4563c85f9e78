// What happens to finished sums before they leave the registers or the cache:
//
//     clamp(sum * scale + bias + residual, low, high)
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/vectorize.h"
#include "ops/fused/epilogue.h"

// The clamp keeps NaN. Any of the arrays may be null.
typedef struct {
    const float *scale, *bias; // by column
    const float *residual;     // lies like the result
    float low, high;
} Finish;

// All of an epilogue but its activation. Its residual is fp32.
static inline Finish finish_of(const Epilogue *epilogue) {
    return (Finish){epilogue->scale ? epilogue->scale->data : NULL,
                    epilogue->bias ? epilogue->bias->data : NULL,
                    epilogue->residual ? epilogue->residual->data : NULL, epilogue->low,
                    epilogue->high};
}

// For the sums from `column` on, in the row that starts at element `row_at` of the result.
static inline Finish finish_from(Finish finish, int64_t row_at, int64_t column) {
    finish.scale = finish.scale ? finish.scale + column : NULL;
    finish.bias = finish.bias ? finish.bias + column : NULL;
    finish.residual = finish.residual ? finish.residual + row_at + column : NULL;
    return finish;
}

#define EACH_SUM _Pragma("omp simd") for (int64_t j = 0; j < count; j++)

INLINED void finish_row(Finish finish, float *restrict sums, int64_t count) {
    if (finish.scale)
        EACH_SUM sums[j] *= finish.scale[j];
    if (finish.bias)
        EACH_SUM sums[j] += finish.bias[j];
    if (finish.residual)
        EACH_SUM sums[j] += finish.residual[j];
    if (finish.low > -INFINITY || finish.high < INFINITY)
        EACH_SUM sums[j] = MIN(finish.high, MAX(finish.low, sums[j]));
}
