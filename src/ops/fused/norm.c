#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/formula.h"
#include "ops/fused/fused.h"
#include "ops/layers/reals.h"
#include "ops/product/finish.h"

typedef struct {
    Reals x;
    float *y;
    int64_t size, width; // of a row of x and of y. They differ where a lone element broadcasts
    bool centers;
    double epsilon;
    Finish finish;
} Norm;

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

VECTORIZED static void normalize_rows(void *context, int64_t begin, int64_t end) {
    const Norm *norm = context;
    int64_t size = norm->size, width = norm->width, step = size == width;
    for (int64_t row = begin; row < end; row++) {
        Reals reals = reals_from(norm->x, row * size);
        const float *x = reals.data;
        float mean = norm->centers ? (float)(sum_around(x, size, 0, false) / (double)size) : 0;
        // What fp32 lost of a mean that is large beside the deviation.
        float rest = norm->centers ? (float)(sum_around(x, size, mean, false) / (double)size) : 0;
        double variance = sum_around(x, size, mean, true) / (double)size - (double)rest * rest;
        if (!isnormal((float)variance)) { // fp32 may have overflowed or underflowed
            mean = norm->centers ? (float)(reals_sum(reals, size) / (double)size) : 0;
            rest = 0;
            variance = reals_squared_distance(reals, size, mean) / (double)size;
        }
        float factor = (float)(1 / sqrt(fabs(variance) + norm->epsilon));
        float *y = norm->y + row * width;
        for (int64_t i = 0; i < width; i++)
            y[i] = (x[i * step] - mean - rest) * factor;
        finish_row(norm->finish, y, width);
    }
}

static int64_t last_size(const Tensor *tensor) {
    return tensor->shape.rank > 0 ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
}

static void run_norm(const OpCall *call) {
    const Tensor *const *in = call->in;
    Norm norm = {
        reals_of(in[0]),
        call->out[0]->data,
        last_size(in[0]),
        last_size(call->out[0]),
        attr_int(call->node, "centers", 0) != 0,
        attr_float(call->node, "epsilon", 0),
        {in[1] ? in[1]->data : NULL, in[2] ? in[2]->data : NULL, NULL, -INFINITY, INFINITY}};
    parallel_for(tensor_count(call->out[0]) / norm.width, grain_for(norm.width), normalize_rows,
                 &norm);
}

const OpDef op_FusedNorm = {"FusedNorm", .shape = shape_by_broadcast, .run = run_norm,
                            .gradient = row_norm_gradient};
