#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/op.h"

static void det_shape(const OpCall *call) {
    const Shape *x = &call->in[0]->shape;
    if (x->rank < 2 || x->dims[x->rank - 1] != x->dims[x->rank - 2])
        fail("expected square matrices, but got shape %s", shape_text(x).chars);
    call->out[0]->shape = shape_from(x->dims, (size_t)x->rank - 2);
}

// Gaussian elimination with partial pivoting, in place.
VECTORIZED static double determinant(double *matrix, int64_t n) {
    // The exponent is kept apart, since the product may leave the range only to come back.
    double fraction = 1, exponent = 0;
    for (int64_t k = 0; k < n; k++) {
        double *top = matrix + k * n, *pivot = top;
        for (int64_t i = k + 1; i < n; i++)
            if (fabs(matrix[i * n + k]) > fabs(pivot[k]) || isnan(matrix[i * n + k]))
                pivot = matrix + i * n;
        for (int64_t j = k; pivot != top && j < n; j++) {
            double swapped = top[j];
            top[j] = pivot[j];
            pivot[j] = swapped;
        }
        int shift = 0;
        fraction = frexp((pivot == top ? fraction : -fraction) * top[k], &shift);
        exponent += shift;
        for (int64_t i = k + 1; top[k] != 0 && i < n; i++) {
            double *row = matrix + i * n, factor = row[k] / top[k];
            for (int64_t j = k + 1; j < n; j++)
                row[j] -= factor * top[j];
        }
    }
    return scalbln(fraction, (long)exponent);
}

static void det_matrices(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const Tensor *x = call->in[0], *y = call->out[0];
    int64_t n = x->shape.dims[x->shape.rank - 1], size = (int64_t)dtype_size(x->dtype);
    Arena *scratch = scratch_arena();
    double *matrix = arena_buffer(scratch, (size_t)(n * n), sizeof *matrix);
    for (int64_t i = begin; i < end; i++) {
        convert_elements(DTYPE_F64, matrix, x->dtype, (char *)x->data + i * n * n * size, n * n);
        double result = determinant(matrix, n);
        convert_elements(y->dtype, (char *)y->data + i * size, DTYPE_F64, &result, 1);
    }
    arena_free(scratch);
}

static void det_run(const OpCall *call) {
    const Shape *x = &call->in[0]->shape;
    parallel_for(tensor_count(call->out[0]), grain_for(shape_span(x, x->rank - 2, x->rank)),
                 det_matrices, (void *)call);
}

const OpDef op_Det = {"Det", .precision = CLASS_DENY, .shape = det_shape, .run = det_run,
                      .types = ONLY(DTYPE_F32) | ONLY(DTYPE_F64)};
