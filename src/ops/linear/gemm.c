// Gemm, for any types, factors and C.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/linear/matrix.h"

static Matrix gemm_operand(const Tensor *tensor, bool transposed) {
    int64_t stride = tensor->shape.dims[1];
    Matrix matrix = {tensor->data, stride, 1, tensor->dtype};
    return transposed ? matrix_transposed(matrix) : matrix;
}

static Product gemm_product(const OpCall *call) {
    const Tensor *a = call->in[0], *b = call->in[1];
    bool turn_a = attr_int(call->node, "transA", 0), turn_b = attr_int(call->node, "transB", 0);
    if (a->shape.rank != 2 || b->shape.rank != 2 || a->shape.dims[!turn_a] != b->shape.dims[turn_b])
        fail("shapes %s%s and %s%s cannot be multiplied as matrices", shape_text(&a->shape).chars,
             turn_a ? " transposed" : "", shape_text(&b->shape).chars, turn_b ? " transposed" : "");
    return (Product){.dtype = call->out[0]->dtype,
                     .rows = a->shape.dims[turn_a],
                     .columns = b->shape.dims[!turn_b],
                     .depth = a->shape.dims[!turn_a],
                     .a = gemm_operand(a, turn_a),
                     .b = gemm_operand(b, turn_b),
                     .c = call->out[0]->data,
                     .c_stride = b->shape.dims[!turn_b]};
}

static void gemm_shape(const OpCall *call) {
    Product product = gemm_product(call);
    call->out[0]->shape = SHAPE(product.rows, product.columns);
    int64_t strides[MAX_RANK];
    if (call->in[2])
        shape_strides_as(&call->in[2]->shape, &call->out[0]->shape, strides);
}

// y = alpha * y + beta * c
typedef struct {
    Tensor *y;
    Matrix c; // no data if there is none
    double alpha, beta;
} Epilogue;

#define DEFINE_FINISH(name, type, factor_type)                                                     \
    VECTORIZED static void name(void *context, int64_t begin, int64_t end) {                       \
        typedef type Number;                                                                       \
        const Epilogue *epilogue = context;                                                        \
        Matrix c = epilogue->c;                                                                    \
        int64_t columns = epilogue->y->shape.dims[1];                                              \
        Number alpha = (Number)(factor_type)epilogue->alpha;                                       \
        Number beta = (Number)(factor_type)epilogue->beta;                                         \
        for (int64_t i = begin; i < end; i++) {                                                    \
            Number *y = (Number *)epilogue->y->data + i * columns;                                 \
            for (int64_t j = 0; j < columns; j++)                                                  \
                y[j] *= alpha;                                                                     \
            for (int64_t j = 0; c.data && j < columns; j++)                                        \
                y[j] += beta * ((const Number *)c.data)[i * c.row_stride + j * c.column_stride];   \
        }                                                                                          \
    }

DEFINE_FINISH(finish_f32, float, float)
DEFINE_FINISH(finish_f64, double, double)
DEFINE_FINISH(finish_32, uint32_t, int64_t)
DEFINE_FINISH(finish_64, uint64_t, int64_t)

static bool is_whole(double number) {
    return number == trunc(number) && fabs(number) < 0x1p63;
}

// Integers with fractional factors go through fp64, and are truncated once.
static void finish_as_reals(const OpCall *call, Epilogue epilogue) {
    const Tensor *c = call->in[2];
    Tensor *y = epilogue.y, reals = {.dtype = DTYPE_F64, .shape = y->shape};
    reals.data = arena_buffer(call->scratch, (size_t)tensor_count(y), sizeof(double));
    convert_elements(DTYPE_F64, reals.data, y->dtype, y->data, tensor_count(y));
    if (epilogue.c.data) {
        double *real_c = arena_buffer(call->scratch, (size_t)tensor_count(c), sizeof *real_c);
        convert_elements(DTYPE_F64, real_c, c->dtype, c->data, tensor_count(c));
        epilogue.c.data = real_c;
    }
    epilogue.y = &reals;
    finish_f64(&epilogue, 0, y->shape.dims[0]);
    convert_elements(y->dtype, y->data, DTYPE_F64, reals.data, tensor_count(y));
}

static void gemm_finish(const OpCall *call) {
    Tensor *y = call->out[0];
    Epilogue epilogue = {.y = y,
                         .alpha = attr_float(call->node, "alpha", 1),
                         .beta = attr_float(call->node, "beta", 1)};
    // As in BLAS, a zero beta leaves C unread, even where it is NaN.
    if (call->in[2] && epilogue.beta != 0) {
        int64_t strides[MAX_RANK];
        shape_strides_as(&call->in[2]->shape, &y->shape, strides);
        epilogue.c = (Matrix){call->in[2]->data, strides[0], strides[1]};
    } else if (epilogue.alpha == 1) {
        return;
    }
    if (dtype_in(y->dtype, INTEGERS) && !(is_whole(epilogue.alpha) && is_whole(epilogue.beta))) {
        finish_as_reals(call, epilogue);
        return;
    }
    ParallelBody *finish = y->dtype == DTYPE_F32       ? finish_f32
                           : y->dtype == DTYPE_F64     ? finish_f64
                           : dtype_size(y->dtype) == 4 ? finish_32
                                                       : finish_64;
    parallel_for(y->shape.dims[0], grain_for(y->shape.dims[1]), finish, &epilogue);
}

static void gemm_run(const OpCall *call) {
    Product product = gemm_product(call);
    matrix_multiply(call->multiplier, &product);
    gemm_finish(call);
}

const OpDef op_Gemm = {"Gemm",
                       .traits = OP_MULTIPLIES,
                       .factor_inputs = INPUT(0) | INPUT(1),
                       .precision = CLASS_ALLOW,
                       .bias_inputs = INPUT(2),
                       .shape = gemm_shape,
                       .run = gemm_run,
                       .types = PRODUCT_TYPES,
                       .gradient = product_gradient};
