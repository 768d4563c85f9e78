// Matrix products and convolutions of 8-bit levels. The zero points are taken off first, so the
// ordinary kernels do the work, and padding stands for a real zero.
#include <tgmath.h>

#include "ops/linear/matrix.h"
#include "ops/quantize/quantize.h"
#include "ops/reduce/fold.h"

// Levels, with parameters that broadcast to them. An integer operator has no scale.
typedef struct {
    const Tensor *levels;
    Tensor scale, zero;
} Operand;

// Checks input `k`, which is one number or has the shape `each`, and views it as `view`.
static Tensor parameter(const OpCall *call, int k, Shape each, Shape view) {
    const Tensor *tensor = call->in[k];
    if (tensor_count(tensor) == 1)
        return reshaped(tensor, (Shape){0});
    if (each.rank == 0)
        fail("input %d must be a scalar, but has shape %s", k, shape_text(&tensor->shape).chars);
    if (!shape_equal(&tensor->shape, &each))
        fail("input %d must be a scalar or have shape %s, but has %s", k, shape_text(&each).chars,
             shape_text(&tensor->shape).chars);
    return reshaped(tensor, view);
}

static Tensor scalar_parameter(const OpCall *call, int k) {
    return parameter(call, k, (Shape){0}, (Shape){0});
}

BINARY_TO(center_u8, uint8_t, int32_t, a - b)
BINARY_TO(center_i8, int8_t, int32_t, a - b)

static Tensor centered(Arena *arena, const Operand *operand, DType dtype) {
    DType levels = operand->levels->dtype;
    Tensor result = scratch_tensor(arena, dtype, operand->levels->shape);
    map_elements(&result, &(Mapping){levels == DTYPE_U8 ? center_u8 : center_i8,
                                     .in = {operand->levels, &operand->zero},
                                     .takes = {levels, levels}, .gives = DTYPE_I32});
    return result;
}

TERNARY(rescaling, float, (a * b / c))
QUANTIZER(requantize_row, float, uint8_t, (a * b))

// Both QLinear operators have the result's parameters here.
enum { RESULT_SCALE = 6, RESULT_ZERO = 7 };

// Turns sums of products into the output's levels. Both scales broadcast to the sums.
static void requantize(const OpCall *call, const Tensor *sums, const Tensor *left_scale,
                       const Tensor *right_scale) {
    Tensor scale = scalar_parameter(call, RESULT_SCALE), zero = scalar_parameter(call, RESULT_ZERO);
    Tensor factors = scratch_tensor(call->scratch, DTYPE_F32,
                                    shape_broadcast(&left_scale->shape, &right_scale->shape));
    map_elements(&factors,
                 &(Mapping){rescaling, .in = {left_scale, right_scale, &scale},
                            .takes = {DTYPE_F32, DTYPE_F32, DTYPE_F32}, .gives = DTYPE_F32});
    Tensor out = reshaped(call->out[0], sums->shape);
    map_elements(&out,
                 &(Mapping){requantize_row, .in = {sums, &factors, &zero},
                            .takes = {DTYPE_F32, DTYPE_F32, DTYPE_F32}, .gives = out.dtype,
                            .alpha = lowest_level(out.dtype), .beta = highest_level(out.dtype)});
}

// ---- Matrix products

typedef enum { BY_ROW = 1, BY_COLUMN = 2 } Sharing; // the shared axis, counted from the end

// Input `k`: one number, or one for each row or column of one matrix or of the whole stack.
static Tensor matrix_parameter(const OpCall *call, int k, const Tensor *matrix, Sharing sharing) {
    if (!call->in[k])
        return zero_of(call->scratch, matrix->dtype);
    Shape stack = matrix->shape;
    if (stack.rank < 2)
        return scalar_parameter(call, k);
    stack.dims[stack.rank - (int)sharing] = 1;
    Shape one = shape_from(stack.dims + stack.rank - 2, 2);
    if (call->in[k]->shape.rank == 1)
        return parameter(call, k, SHAPE(shape_count(&one)), one);
    return call->in[k]->shape.rank == 2 ? parameter(call, k, one, one)
                                        : parameter(call, k, stack, stack);
}

static void multiply(Arena *arena, const Operand *a, const Operand *b, void *sums) {
    MatMulLayout layout = matmul_layout(&a->levels->shape, &b->levels->shape);
    matmul_dense(&layout, DTYPE_I32, centered(arena, a, DTYPE_I32).data,
                 centered(arena, b, DTYPE_I32).data, sums);
}

static void shape_matmul_integer(const OpCall *call) {
    call->out[0]->shape = matmul_layout(&call->in[0]->shape, &call->in[1]->shape).result;
}

static void run_matmul_integer(const OpCall *call) {
    Operand a = {call->in[0], .zero = matrix_parameter(call, 2, call->in[0], BY_ROW)};
    Operand b = {call->in[1], .zero = matrix_parameter(call, 3, call->in[1], BY_COLUMN)};
    multiply(call->scratch, &a, &b, call->out[0]->data);
}

const OpDef op_MatMulInteger = {"MatMulInteger", .precision = CLASS_DENY,
                                .shape = shape_matmul_integer, .run = run_matmul_integer};

static void shape_qlinear_matmul(const OpCall *call) {
    call->out[0]->shape = matmul_layout(&call->in[0]->shape, &call->in[3]->shape).result;
}

static Operand matrix_operand(const OpCall *call, int k, Sharing sharing) {
    return (Operand){call->in[k], matrix_parameter(call, k + 1, call->in[k], sharing),
                     matrix_parameter(call, k + 2, call->in[k], sharing)};
}

static void run_qlinear_matmul(const OpCall *call) {
    Operand a = matrix_operand(call, 0, BY_ROW), b = matrix_operand(call, 3, BY_COLUMN);
    // The scales need the axis that a vector operand drops from the result.
    Shape shape = call->out[0]->shape;
    if (b.levels->shape.rank == 1) {
        shape_push(&shape, 1);
    } else if (a.levels->shape.rank == 1) {
        shape_push(&shape, shape.dims[shape.rank - 1]);
        shape.dims[shape.rank - 2] = 1;
    }
    Tensor sums = scratch_tensor(call->scratch, DTYPE_I32, shape);
    multiply(call->scratch, &a, &b, sums.data);
    requantize(call, &sums, &a.scale, &b.scale);
}

const OpDef op_QLinearMatMul = {"QLinearMatMul", .precision = CLASS_DENY,
                                .shape = shape_qlinear_matmul, .run = run_qlinear_matmul};

// ---- Convolutions

extern const OpDef op_Conv;

// Calls Conv's shape rule or kernel on other tensors, with this node's attributes.
static void as_conv(const OpCall *call, void (*step)(const OpCall *), const Tensor *x,
                    const Tensor *w, const Tensor *bias, Tensor *y) {
    OpCall conv = *call;
    conv.in = (const Tensor *[OP_PORTS]){x, w, bias};
    conv.out = (Tensor *[OP_PORTS]){y};
    conv.input_count = 3;
    step(&conv);
}

// Input `k`: one number, or one for each filter, as the first axis of `rank`.
static Tensor filter_parameter(const OpCall *call, int k, const Tensor *w, int rank) {
    if (!call->in[k])
        return zero_of(call->scratch, w->dtype);
    Shape view = SHAPE(w->shape.dims[0]);
    while (view.rank < rank)
        shape_push(&view, 1);
    return parameter(call, k, SHAPE(w->shape.dims[0]), view);
}

// In a float type that holds every sum exactly.
static Tensor convolve(const OpCall *call, const Operand *x, const Operand *w, const Tensor *bias) {
    Arena *arena = call->scratch;
    const Shape *filters = &w->levels->shape;
    double largest = 0;
    for (int64_t i = 0; bias && i < tensor_count(bias); i++)
        largest = fmax(largest, fabs(tensor_real(bias, i)));
    largest += (double)shape_span(filters, 1, filters->rank) * UINT8_MAX * UINT8_MAX;
    DType dtype = largest <= 0x1p24 ? DTYPE_F32 : DTYPE_F64;
    Tensor image = centered(arena, x, dtype), weights = centered(arena, w, dtype);
    Tensor offsets = bias ? tensor_as(arena, bias, dtype) : (Tensor){0};
    Tensor sums = scratch_tensor(arena, dtype, call->out[0]->shape);
    as_conv(call, op_Conv.run, &image, &weights, bias ? &offsets : NULL, &sums);
    return sums;
}

static void shape_conv_integer(const OpCall *call) {
    as_conv(call, op_Conv.shape, call->in[0], call->in[1], NULL, call->out[0]);
}

static void run_conv_integer(const OpCall *call) {
    Operand x = {call->in[0]}, w = {call->in[1]};
    x.zero = call->in[2] ? scalar_parameter(call, 2) : zero_of(call->scratch, x.levels->dtype);
    w.zero = filter_parameter(call, 3, w.levels, w.levels->shape.rank);
    Tensor sums = convolve(call, &x, &w, NULL);
    convert_elements(DTYPE_I32, call->out[0]->data, sums.dtype, sums.data, tensor_count(&sums));
}

const OpDef op_ConvInteger = {"ConvInteger", .traits = OP_MULTIPLIES, .precision = CLASS_DENY,
                              .shape = shape_conv_integer, .run = run_conv_integer};

static void shape_qlinear_conv(const OpCall *call) {
    as_conv(call, op_Conv.shape, call->in[0], call->in[3], call->in[8], call->out[0]);
}

static void run_qlinear_conv(const OpCall *call) {
    const Tensor *filters = call->in[3];
    int rank = filters->shape.rank;
    Operand x = {call->in[0], scalar_parameter(call, 1), scalar_parameter(call, 2)};
    // The scale meets the result, whose second axis counts the filters.
    Operand w = {filters, filter_parameter(call, 4, filters, rank - 1),
                 filter_parameter(call, 5, filters, rank)};
    Tensor sums = convolve(call, &x, &w, call->in[8]);
    requantize(call, &sums, &x.scale, &w.scale);
}

const OpDef op_QLinearConv = {"QLinearConv", .traits = OP_MULTIPLIES, .precision = CLASS_DENY,
                              .shape = shape_qlinear_conv, .run = run_qlinear_conv};
