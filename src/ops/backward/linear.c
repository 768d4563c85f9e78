// The matrix products of a training graph. A result is made a tile at a time in fp32, and rounded
// while the tile is in the cache.
#include <math.h>

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/product/blocked.h"

enum { TILE_ROWS = 144, TILE_COLUMNS = 384, ROW_UNIT = 6, COLUMN_UNIT = WIDEST_PANEL };

// A stack of matrices.
typedef struct {
    Matrix matrix;
    int64_t rows, columns;
    int64_t strides[MAX_RANK]; // along the axes of the stack
} Factor;

typedef struct {
    Shape stack;
    Factor a, b;
    const Tensor *result;
    const float *bias;
    int64_t tile_rows, tile_columns, down, across;
} Job;

static Matrix matrix_of_item(const Job *job, const Factor *factor, int64_t item) {
    Matrix matrix = factor->matrix;
    for (int axis = job->stack.rank - 1; axis >= 0; item /= job->stack.dims[axis--])
        matrix.data = (const char *)matrix.data + item % job->stack.dims[axis] *
                                                      factor->strides[axis] *
                                                      (int64_t)dtype_size(matrix_dtype(matrix));
    return matrix;
}

static void multiply_tile(const Job *job, int64_t item, Block tile, float *buffer) {
    int64_t width = job->b.columns, first = (item * job->a.rows + tile.row) * width + tile.column;
    float *sums = floats_target(job->result, first, buffer);
    Finish finish = {
        .bias = job->bias ? job->bias + tile.column : NULL, .low = -INFINITY, .high = INFINITY};
    Product product = {DTYPE_F32,
                       tile.rows,
                       tile.columns,
                       job->a.columns,
                       matrix_from(matrix_of_item(job, &job->a, item), tile.row, 0),
                       matrix_from(matrix_of_item(job, &job->b, item), 0, tile.column),
                       sums,
                       sums == buffer ? tile.columns : width};
    blocked_multiply(
        &(BlockedProduct){best_strip_kernel(), product, .finish = job->bias ? &finish : NULL});
    int64_t runs = tile.columns == width ? 1 : tile.rows, run = tile.rows * tile.columns / runs;
    for (int64_t i = 0; sums == buffer && i < runs; i++)
        floats_write(job->result, first + i * width, run, sums + i * run);
}

static void multiply_tiles(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    Arena *arena = scratch_arena();
    float *buffer = floats_new(arena, job->tile_rows * job->tile_columns);
    for (int64_t task = begin; task < end; task++) {
        int64_t row = task / job->across % job->down * job->tile_rows;
        int64_t column = task % job->across * job->tile_columns;
        Block tile = {row, MIN(job->a.rows - row, job->tile_rows), column,
                      MIN(job->b.columns - column, job->tile_columns)};
        multiply_tile(job, task / job->across / job->down, tile, buffer);
    }
    arena_free(arena);
}

// Even tiles, in a number that the threads can share equally.
static void choose_tiles(Job *job) {
    int64_t rows = job->a.rows, columns = job->b.columns, items = shape_count(&job->stack);
    int64_t down = divide_up(rows, TILE_ROWS), across = divide_up(columns, TILE_COLUMNS);
    for (int64_t threads = parallel_threads();
         items * down * across % threads && items * down * across < 16 * threads;)
        *(rows / down > columns / across || down > across ? &down : &across) += 1;
    job->tile_rows = divide_up(divide_up(rows, down), ROW_UNIT) * ROW_UNIT;
    job->tile_columns = divide_up(divide_up(columns, across), COLUMN_UNIT) * COLUMN_UNIT;
    job->down = divide_up(rows, job->tile_rows);
    job->across = divide_up(columns, job->tile_columns);
}

static void multiply(Job job) {
    choose_tiles(&job);
    int64_t work = product_work(MIN(job.tile_rows, job.a.rows),
                                MIN(job.tile_columns, job.b.columns), job.a.columns);
    parallel_for(shape_count(&job.stack) * job.down * job.across, grain_for(work), multiply_tiles,
                 &job);
}

static Factor transposed(Factor factor) {
    Factor turned = factor;
    turned.rows = factor.columns;
    turned.columns = factor.rows;
    turned.matrix.row_stride = factor.matrix.column_stride;
    turned.matrix.column_stride = factor.matrix.row_stride;
    return turned;
}

// `rows` and `columns` are as the product sees them.
static Factor factor_of(const OpCall *call, const Tensor *tensor, int64_t rows, int64_t columns,
                        bool is_turned, const int64_t *strides) {
    Matrix matrix =
        is_turned ? matrix_by_columns(tensor->data, rows) : matrix_by_rows(tensor->data, columns);
    if (dtype_in(tensor->dtype, HALVES))
        matrix.dtype = tensor->dtype;
    else if (tensor->data)
        matrix.data = floats_of(call->scratch, tensor);
    Factor factor = {matrix, rows, columns};
    memcpy(factor.strides, strides, sizeof factor.strides);
    return factor;
}

static bool turns(const OpCall *call, int side) {
    return attr_int(call->node, side ? "transB" : "transA", 0);
}

static MatMulLayout layout_of(const OpCall *call, const Tensor *const *operands) {
    Shape shapes[] = {operands[0]->shape, operands[1]->shape};
    for (int side = 0; side < 2; side++) {
        if (turns(call, side) && shapes[side].rank != 2)
            fail("shape %s is not that of a matrix", shape_text(&shapes[side]).chars);
        if (turns(call, side))
            shapes[side] = SHAPE(shapes[side].dims[1], shapes[side].dims[0]);
    }
    return matmul_layout(&shapes[0], &shapes[1]);
}

static Job job_of(const OpCall *call, const Tensor *const *operands) {
    MatMulLayout layout = layout_of(call, operands);
    return (Job){layout.batch.shape,
                 factor_of(call, operands[0], layout.rows, layout.depth, turns(call, 0),
                           layout.batch.a_strides),
                 factor_of(call, operands[1], layout.depth, layout.columns, turns(call, 1),
                           layout.batch.b_strides),
                 call->out[0]};
}

static void linear_shape(const OpCall *call) {
    MatMulLayout layout = layout_of(call, call->in);
    if (call->in[2] && tensor_count(call->in[2]) != layout.columns)
        fail("a bias of shape %s does not fit a result of shape %s",
             shape_text(&call->in[2]->shape).chars, shape_text(&layout.result).chars);
    call->out[0]->shape = layout.result;
}

static void linear_run(const OpCall *call) {
    Job job = job_of(call, call->in);
    job.bias = call->in[2] ? floats_of(call->scratch, call->in[2]) : NULL;
    multiply(job);
}

const OpDef op_Linear = {"Linear", .traits = OP_ANY_FLOATS, .shape = linear_shape,
                         .run = linear_run, .gradient = product_gradient};

// From the shape of operand `side`, the other operand, and dy.
static void linear_grad_run(const OpCall *call) {
    int side = (int)attr_int(call->node, "side", 0);
    const Tensor *dx = call->out[0], shaped = {.dtype = DTYPE_F32, dx->shape};
    Job job = job_of(
        call, (const Tensor *[]){side ? call->in[1] : &shaped, side ? &shaped : call->in[1]});
    Shape results = job.stack;
    shape_push(&results, job.a.rows * job.b.columns);
    int64_t strides[MAX_RANK] = {0};
    shape_strides(&results, strides);
    Factor dy = factor_of(call, call->in[2], job.a.rows, job.b.columns, false, strides);
    Factor left = side ? transposed(job.a) : dy, right = side ? dy : transposed(job.b);
    job.a = turns(call, side) ? transposed(right) : left;
    job.b = turns(call, side) ? transposed(left) : right;

    // An operand that several products shared gets the sum of their gradients.
    Tensor each = {.dtype = DTYPE_F32, job.stack}, total = *dx;
    shape_push(&each.shape, job.a.rows * job.b.columns);
    if (tensor_count(&each) == tensor_count(dx)) {
        multiply(job);
        return;
    }
    each.data = floats_new(call->scratch, tensor_count(&each));
    job.result = &each;
    multiply(job);
    total.shape = shape_from(dx->shape.dims, (size_t)MAX(dx->shape.rank - 2, 0));
    shape_push(&total.shape, job.a.rows * job.b.columns);
    sum_to(call->scratch, &total, &each);
}

static const OpDef op_LinearGrad = {"LinearGrad", ADJOINT_OP, .run = linear_grad_run};

void product_gradient(Backward *b) {
    float alpha = attr_float(b->node, "alpha", 1), beta = attr_float(b->node, "beta", 1);
    for (size_t side = 0; side < 2; side++) {
        Value *dx = EMIT_OP(b, &op_LinearGrad, emit_shape(b, b->x[side]), b->x[!side], b->dy);
        give(b, side,
             emit_times(b, with_int(with_attributes(b, dx), "side", (int64_t)side), alpha));
    }
    if (b->x[2])
        give(b, 2, emit_times(b, emit_sum_to(b, b->dy, b->x[2]), beta));
}
