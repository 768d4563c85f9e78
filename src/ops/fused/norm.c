// Layer and RMS normalisation. For the backward pass it saves the normalised rows rather than its
// input: they are small numbers whatever that was, so half holds them safely.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/constant.h"
#include "ops/floats.h"
#include "ops/fused/fused.h"
#include "ops/layers/expect.h"

enum { OUT_NORMAL = 1, OUT_FACTOR };
enum { IN_DY, IN_SCALE, IN_NORMAL, IN_FACTOR };

typedef struct {
    const OpCall *call;
    int64_t rows, width;
    bool centers;
    double epsilon;
    const float *scale, *bias; // as long as a row
    // The gradients of those, from each block of rows. Fixed blocks keep threads out of the sums.
    int64_t block_rows;
    float *block_sums;
} Norm;

static int row_axis(const OpCall *call, const Shape *shape) {
    return axis_of(attr_int(call->node, "axis", -1), MAX(shape->rank, 1));
}

// A vector, repeated to fill a row.
static const float *as_row(Arena *arena, const Tensor *vector, int64_t width, float fallback) {
    int64_t period = vector ? tensor_count(vector) : 1;
    const float *values = vector ? floats_of(arena, vector) : &fallback;
    if (vector && period == width)
        return values;
    float *row = floats_new(arena, width);
    for (int64_t i = 0; i < width; i++)
        row[i] = i < period ? values[i] : row[i - period];
    return row;
}

static Norm norm_of(const OpCall *call, const Shape *shape) {
    int axis = row_axis(call, shape);
    int64_t width = shape_span(shape, axis, shape->rank);
    return (Norm){call,
                  shape_span(shape, 0, axis),
                  width,
                  attr_int(call->node, "centers", 0),
                  attr_float(call->node, "epsilon", 1e-5f),
                  as_row(call->scratch, call->in[IN_SCALE], width, 1)};
}

VECTORIZED static void normalize_rows(void *context, int64_t begin, int64_t end) {
    const Norm norm = *(const Norm *)context;
    Tensor *const *out = norm.call->out;
    int64_t width = norm.width, size = tensor_count(norm.call->in[0]) / norm.rows;
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 2 * width);
    for (int64_t row = begin; row < end; row++) {
        const float *x = floats_read(norm.call->in[0], row * size, size, buffers);
        float *restrict y = floats_target(out[0], row * width, buffers + width);
        Moments moments = floats_moments(x, size, norm.centers);
        float factor = (float)(1 / sqrt(moments.variance + norm.epsilon));
        for (int64_t i = 0; i < size; i++)
            y[i] = (x[i] - moments.mean - moments.rest) * factor;
        for (int64_t i = size; i < width; i++) // the vectors may widen a lone element
            y[i] = y[0];
        if (out[OUT_NORMAL]) {
            floats_write(out[OUT_NORMAL], row * width, width, y);
            ((float *)out[OUT_FACTOR]->data)[row] = factor;
        }
        for (int64_t i = 0; i < width; i++)
            y[i] = y[i] * norm.scale[i] + norm.bias[i];
        floats_write(out[0], row * width, width, y);
    }
    arena_free(arena);
}

static void shape_norm(const OpCall *call) {
    const Shape *x = &call->in[0]->shape;
    Shape y = *x;
    int64_t strides[MAX_RANK];
    for (size_t i = 1; i <= 2; i++)
        if (call->in[i] && call->out[OUT_NORMAL])
            shape_strides_as(&call->in[i]->shape, x, strides);
        else if (call->in[i])
            y = shape_broadcast(&y, &call->in[i]->shape);
    call->out[0]->shape = y;
    set_output_shape(call, OUT_NORMAL, y);
    set_output_shape(call, OUT_FACTOR, SHAPE(shape_span(&y, 0, row_axis(call, &y))));
}

static void run_norm(const OpCall *call) {
    Norm norm = norm_of(call, &call->out[0]->shape);
    norm.bias = as_row(call->scratch, call->in[2], norm.width, 0);
    parallel_for(norm.width ? norm.rows : 0, grain_for(norm.width), normalize_rows, &norm);
}

const OpDef op_FusedNorm = {AMPC_OP("FusedNorm", "Aaa", "Aaa"), .traits = OP_ANY_FLOATS,
                            .shape = shape_norm, .run = run_norm, .gradient = row_norm_gradient};

// ---- The gradient

VECTORIZED static void differentiate_row(const Norm *norm, int64_t row, float *buffers,
                                         float *restrict dscale, float *restrict dbias) {
    const OpCall *call = norm->call;
    int64_t width = norm->width;
    const float *dy = floats_read(call->in[IN_DY], row * width, width, buffers);
    const float *normal = floats_read(call->in[IN_NORMAL], row * width, width, buffers + width);
    const float *scale = norm->scale;
    float shift = 0, stretch = 0;
#pragma omp simd reduction(+ : shift, stretch)
    for (int64_t i = 0; i < width; i++) {
        dbias[i] += dy[i];
        dscale[i] += dy[i] * normal[i];
        shift += dy[i] * scale[i];
        stretch += dy[i] * scale[i] * normal[i];
    }
    if (!call->out[0])
        return;
    shift = norm->centers ? shift / (float)width : 0;
    stretch /= (float)width;
    float factor = ((const float *)call->in[IN_FACTOR]->data)[row];
    float *restrict dx = floats_target(call->out[0], row * width, buffers + 2 * width);
    for (int64_t i = 0; i < width; i++)
        dx[i] = (dy[i] * scale[i] - shift - normal[i] * stretch) * factor;
    floats_write(call->out[0], row * width, width, dx);
}

static void differentiate_blocks(void *context, int64_t begin, int64_t end) {
    const Norm *norm = context;
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 3 * norm->width);
    for (int64_t row = begin * norm->block_rows; row < MIN(end * norm->block_rows, norm->rows);
         row++) {
        float *sums = norm->block_sums + row / norm->block_rows * 2 * norm->width;
        differentiate_row(norm, row, buffers, sums, sums + norm->width);
    }
    arena_free(arena);
}

static void row_norm_grad_run(const OpCall *call) {
    enum { MOST_BLOCKS = 32 };
    Norm norm = norm_of(call, &call->in[IN_DY]->shape);
    norm.block_rows = norm.rows / MOST_BLOCKS + 1;
    int64_t blocks = (norm.rows + norm.block_rows - 1) / norm.block_rows;
    norm.block_sums = floats_zeroed(call->scratch, blocks * 2 * norm.width);
    parallel_for(blocks, grain_for(norm.block_rows * norm.width), differentiate_blocks, &norm);
    Tensor sums = {
        .dtype = DTYPE_F32, SHAPE(2, norm.width), floats_new(call->scratch, 2 * norm.width)};
    sum_to(call->scratch, &sums,
           &(Tensor){.dtype = DTYPE_F32, SHAPE(blocks, 2, norm.width), norm.block_sums});
    for (int64_t k = 0; k < 2; k++)
        if (call->out[k + 1])
            floats_write(call->out[k + 1], 0, norm.width, (float *)sums.data + k * norm.width);
}

static void row_norm_grad_shape(const OpCall *call) {
    const Shape *shape = &call->in[IN_DY]->shape;
    int axis = row_axis(call, shape);
    set_output_shape(call, 0, *shape);
    for (size_t k = 1; k <= 2; k++)
        set_output_shape(call, k, shape_from(shape->dims + axis, (size_t)(shape->rank - axis)));
}

// To dx, and the gradients of a scale and a bias that are as large as a row.
static const OpDef op_FusedNormGrad = {AMPC_OP("FusedNormGrad", "AaAA", "aaa"),
                                       .traits = OP_ANY_FLOATS, .shape = row_norm_grad_shape,
                                       .run = row_norm_grad_run};

static bool is_vector_or_absent(const Backward *b, size_t input) {
    const Literal *weight = weight_behind(b->x[input]);
    return !b->x[input] || (weight && weight->rank <= 1);
}

static void fused_gradient(Backward *b) {
    Node *norm = compute_with(b, &op_FusedNorm);
    Value *normal = add_output(norm, OUT_NORMAL, b->kept_y->type.dtype);
    Value *factor = add_output(norm, OUT_FACTOR, DTYPE_F32);
    Node *grad = emit_like(b, &op_FusedNormGrad, VALUES(b->dy, b->x[1], normal, factor));
    give_output(b, 0, grad, 0);
    for (size_t i = 1; i <= 2; i++)
        give_broadcast(b, i, add_output(grad, i, DTYPE_F32));
}

// For a scale or a bias that may differ from row to row.
static void general_gradient(Backward *b) {
    Node *norm = emit_like(b, &op_FusedNorm, VALUES(b->x[0]));
    add_output(norm, 0, DTYPE_F32);
    Value *normal = add_output(norm, OUT_NORMAL, DTYPE_F32);
    Value *factor = add_output(norm, OUT_FACTOR, DTYPE_F32);
    Value *dnormal = EMIT(b, "Mul", b->dy, b->x[1]);
    give(b, 0, with_attributes(b, EMIT_OP(b, &op_FusedNormGrad, dnormal, NULL, normal, factor)));
    give_broadcast(b, 1, EMIT(b, "Mul", b->dy, normal));
    give_broadcast(b, 2, b->dy);
}

void row_norm_gradient(Backward *b) {
    (is_vector_or_absent(b, 1) && is_vector_or_absent(b, 2) ? fused_gradient : general_gradient)(b);
}

void layer_norm_gradient(Backward *b) {
    attr_set_int(b->node, "centers", 1);
    row_norm_gradient(b);
}
