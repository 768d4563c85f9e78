#include "runtime/optim/vectors.h"

#include <float.h>
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"

enum { BLOCK = 4096, LANES = 32 };

// The lanes are spelled out, so that the order of the additions is the same at every vector width.
VECTORIZED static double sum_of_squares(const float *vector, int64_t count, float factor) {
    float lanes[LANES] = {0};
    int64_t whole = count - count % LANES;
    for (int64_t i = 0; i < whole; i += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            float element = vector[i + lane] * factor;
            lanes[lane] += element * element;
        }
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    for (int64_t i = whole; i < count; i++)
        sum += (vector[i] * factor) * (vector[i] * factor);
    return sum;
}

typedef struct {
    const float *vector;
    int64_t count;
    float factor;
    double *sums; // by block
} Norm;

static void sum_blocks(void *context, int64_t begin, int64_t end) {
    const Norm *job = context;
    for (int64_t i = begin; i < end; i++)
        job->sums[i] = sum_of_squares(job->vector + i * BLOCK, MIN(BLOCK, job->count - i * BLOCK),
                                      job->factor);
}

double vector_norm(const float *vector, int64_t count, float factor) {
    Arena *scratch = scratch_arena();
    int64_t blocks = (count + BLOCK - 1) / BLOCK;
    Norm job = {vector, count, factor, NEW_ARRAY(scratch, double, blocks)};
    parallel_for(blocks, grain_for(BLOCK / 4), sum_blocks, &job);
    double sum = 0;
    for (int64_t i = 0; i < blocks; i++)
        sum += job.sums[i];
    arena_free(scratch);
    return sqrt(sum);
}

enum { ELEMENTS_PER_THREAD = 65536 };

typedef struct {
    float *to;
    const float *from;
    float factor;
} Scaling;

VECTORIZED static void scale_range(void *context, int64_t begin, int64_t end) {
    Scaling job = *(Scaling *)context;
    for (int64_t i = begin; i < end; i++)
        job.to[i] *= job.factor;
}

void vector_scale(float *vector, int64_t count, float factor) {
    if (factor != 1)
        parallel_for(count, ELEMENTS_PER_THREAD, scale_range, &(Scaling){vector, NULL, factor});
}

VECTORIZED static void add_range(void *context, int64_t begin, int64_t end) {
    Scaling job = *(Scaling *)context;
    for (int64_t i = begin; i < end; i++)
        job.to[i] += job.from[i] * job.factor;
}

void vector_add_scaled(float *sum, const float *term, int64_t count, float factor) {
    parallel_for(count, ELEMENTS_PER_THREAD, add_range, &(Scaling){sum, term, factor});
}

VECTORIZED static bool all_within(const float *vector, int64_t count, float low, float high) {
    int within = 1;
    for (int64_t i = 0; i < count; i++)
        within &= (vector[i] >= low) & (vector[i] <= high);
    return within;
}

int64_t vector_find_outside(const float *vector, int64_t count, float low, float high) {
    if (all_within(vector, count, low, high))
        return count;
    int64_t i = 0;
    while (vector[i] >= low && vector[i] <= high)
        i++;
    return i;
}

static Finiteness piece_finiteness(DType dtype, const void *elements, int64_t count) {
    float floats[BLOCK];
    if (dtype == DTYPE_F64) // which may be finite beyond fp32's range
        for (int64_t i = 0; i < count; i++) {
            double element = ((const double *)elements)[i];
            floats[i] = isfinite(element) ? 0 : (float)element;
        }
    else
        convert_elements(DTYPE_F32, floats, dtype, elements, count);
    return all_within(floats, count, -FLT_MAX, FLT_MAX)     ? ALL_FINITE
           : all_within(floats, count, -INFINITY, INFINITY) ? HAS_INFINITY
                                                            : HAS_NAN;
}

Finiteness tensor_finiteness(const Tensor *tensor) {
    Finiteness worst = ALL_FINITE;
    if (tensor->kind == TENSOR_NONE || !dtype_in(tensor->dtype, FLOATS))
        return worst;
    bool is_dense = tensor->kind == TENSOR_DENSE;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i += is_dense ? BLOCK : 1) {
        const char *start = (const char *)tensor->data + (size_t)i * dtype_size(tensor->dtype);
        Finiteness piece = is_dense ? piece_finiteness(tensor->dtype, start, MIN(BLOCK, count - i))
                                    : tensor_finiteness((const Tensor *)tensor->data + i);
        worst = MAX(worst, piece);
    }
    return worst;
}
