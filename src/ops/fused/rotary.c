// FusedRotary (fused.h): a rotary embedding as exporters spell it, and its adjoint.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/fused/fused.h"
#include "ops/gradient.h"
#include "ops/view.h"

enum { OPERANDS = ROTARY_SPLIT, ELEMENTS_AT_ONCE = 2048 };

// The result is a stack of matrices, in which each operand is broadcast or lies densely.
typedef struct {
    const Tensor *in[OPERANDS], *out;
    Shape stack;
    int64_t strides[OPERANDS][MAX_RANK];
    int64_t rows, width, split;
    int64_t block_rows, blocks; // of a matrix
    bool is_adjoint;
} Rotation;

static void shape_rotary(const OpCall *call) {
    const Shape *x = &call->in[ROTARY_X]->shape;
    if (x->rank == 0 || tensor_count(call->in[ROTARY_SPLIT]) != 1)
        fail("a tensor of shape %s cannot be split at bounds of shape %s", shape_text(x).chars,
             shape_text(&call->in[ROTARY_SPLIT]->shape).chars);
    Shape y = shape_broadcast(x, &call->in[ROTARY_COS]->shape);
    call->out[0]->shape = shape_broadcast(&y, &call->in[ROTARY_SIN]->shape);
}

// Some rows of one matrix of an operand, dense.
static const float *read_rows(const Rotation *rotation, int operand, int64_t item, int64_t row,
                              int64_t rows, float *buffer) {
    const Tensor *tensor = rotation->in[operand];
    const int64_t *strides = rotation->strides[operand];
    int axes = rotation->stack.rank;
    int64_t first = row * strides[axes], width = rotation->width;
    for (int axis = axes - 1; axis >= 0; item /= rotation->stack.dims[axis--])
        first += item % rotation->stack.dims[axis] * strides[axis];
    if (strides[axes + 1] && (strides[axes] || rows == 1))
        return floats_read(tensor, first, rows * width, buffer);
    View from = {element_at(tensor, first),
                 tensor->dtype,
                 SHAPE(rows, width),
                 {strides[axes], strides[axes + 1]}};
    View to = view_dense(buffer, DTYPE_F32, from.shape);
    view_copy(&to, &from);
    return buffer;
}

VECTORIZED static void rotate_rows(const Rotation *rotation, int64_t rows, float *restrict y,
                                   const float *x, const float *cosines, const float *sines) {
    int64_t width = rotation->width, split = rotation->split, rest = width - split;
    for (int64_t at = 0; at < rows * width && !rotation->is_adjoint; at += width) {
        for (int64_t i = at; i < at + rest; i++)
            y[i] = x[i] * cosines[i] - x[i + split] * sines[i];
        for (int64_t i = at + rest; i < at + width; i++)
            y[i] = x[i] * cosines[i] + x[i - rest] * sines[i];
    }
    for (int64_t at = 0; at < rows * width && rotation->is_adjoint; at += width) {
        for (int64_t i = at; i < at + split; i++)
            y[i] = x[i] * cosines[i] + x[i + rest] * sines[i + rest];
        for (int64_t i = at + split; i < at + width; i++)
            y[i] = x[i] * cosines[i] - x[i - split] * sines[i - split];
    }
}

static void rotate_blocks(void *context, int64_t begin, int64_t end) {
    const Rotation *rotation = context;
    int64_t size = rotation->block_rows * rotation->width;
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, (OPERANDS + 1) * size);
    for (int64_t block = begin; block < end; block++) {
        int64_t item = block / rotation->blocks,
                row = block % rotation->blocks * rotation->block_rows;
        int64_t rows = MIN(rotation->rows - row, rotation->block_rows);
        const float *in[OPERANDS];
        for (int k = 0; k < OPERANDS; k++)
            in[k] = read_rows(rotation, k, item, row, rows, buffers + k * size);
        int64_t first = (item * rotation->rows + row) * rotation->width;
        float *y = floats_target(rotation->out, first, buffers + OPERANDS * size);
        rotate_rows(rotation, rows, y, in[ROTARY_X], in[ROTARY_COS], in[ROTARY_SIN]);
        floats_write(rotation->out, first, rows * rotation->width, y);
    }
    arena_free(arena);
}

// Where the parts meet in a row of the result. Slice bounds them in x, before it is broadcast.
static int64_t split_in_result(const OpCall *call, const Shape *x, int64_t width) {
    int64_t split = tensor_int(call->in[ROTARY_SPLIT], 0), length = x->dims[x->rank - 1];
    split = split < 0 ? MAX(split + length, 0) : MIN(split, length);
    return split == length ? width : split;
}

// `source` is x, or for the adjoint the gradient of the result.
static void rotate(const OpCall *call, const Tensor *source, const Shape *x, bool is_adjoint) {
    Shape y = call->out[0]->shape;
    y = y.rank > 1 ? y : SHAPE(1, y.dims[0]);
    Rotation rotation = {.in = {source, call->in[ROTARY_COS], call->in[ROTARY_SIN]},
                         .out = call->out[0],
                         .stack = shape_from(y.dims, (size_t)y.rank - 2),
                         .rows = y.dims[y.rank - 2],
                         .width = y.dims[y.rank - 1],
                         .is_adjoint = is_adjoint};
    for (int k = 0; k < OPERANDS; k++)
        shape_strides_as(&rotation.in[k]->shape, &y, rotation.strides[k]);
    rotation.split = split_in_result(call, x, rotation.width);
    rotation.block_rows = MIN(MAX(ELEMENTS_AT_ONCE / rotation.width, 1), rotation.rows);
    rotation.blocks = (rotation.rows + rotation.block_rows - 1) / rotation.block_rows;
    parallel_for(shape_count(&rotation.stack) * rotation.blocks,
                 grain_for(rotation.block_rows * rotation.width), rotate_blocks, &rotation);
}

static void run_rotary(const OpCall *call) {
    rotate(call, call->in[ROTARY_X], &call->in[ROTARY_X]->shape, false);
}

static void shape_rotary_grad(const OpCall *call) {
    call->out[0]->shape = call->in[ADJOINT_DY]->shape;
}

static void run_rotary_grad(const OpCall *call) {
    Shape x = tensor_as_shape(call->in[ROTARY_X]);
    rotate(call, call->in[ADJOINT_DY], &x, true);
}

// The gradient of x as it is broadcast.
static const OpDef op_RotaryGrad = {AMPC_OP("RotaryGrad", "BAABaA", "A"), .traits = OP_ANY_FLOATS,
                                    .shape = shape_rotary_grad, .run = run_rotary_grad};

static void rotary_gradient(Backward *b) {
    Value *x = b->x[ROTARY_X], *split = b->x[ROTARY_SPLIT];
    give_broadcast(b, ROTARY_X, emit_adjoint(b, &op_RotaryGrad, b->dy));
    give_broadcast(b, ROTARY_COS, EMIT(b, "Mul", b->dy, x));
    give_broadcast(b, ROTARY_SIN, EMIT_OP(b, &op_FusedRotary, x, emit_scalar(b, 0), b->dy, split));
}

const OpDef op_FusedRotary = {AMPC_OP("FusedRotary", "AAAB", "A"), .traits = OP_ANY_FLOATS,
                              .shape = shape_rotary, .run = run_rotary,
                              .gradient = rotary_gradient};
