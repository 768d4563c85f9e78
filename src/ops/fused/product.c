#include "ops/fused/product.h"

#include "ops/backward/rules.h"
#include "ops/constant.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"

// From the shape of the operand that the attribute `side` numbers, the other operand, and dy.
static const OpDef op_MatMulGrad;
enum { GRAD_OTHER = 1, GRAD_DY };

static bool is_transposed_at(const Node *node, int side) {
    return !node_is(node, "MatMul") && attr_int(node, side ? "transB" : "transA", 0);
}

static bool adds_row_at_most(const Node *gemm) {
    const Literal *weights = weight_behind(node_input(gemm, 1));
    const Literal *c = weight_behind(node_input(gemm, 2));
    bool is_row = weights && weights->rank == 2 && c && c->rank == 1 &&
                  c->count == weights->dims[!is_transposed_at(gemm, 1)];
    return attr_float(gemm, "alpha", 1) == 1 &&
           (!node_input(gemm, 2) || (is_row && attr_float(gemm, "beta", 1) == 1));
}

bool is_product(const Node *node) {
    if (node->def == &op_FusedMatMul || node->def == &op_MatMulGrad)
        return true;
    return (node_is(node, "MatMul") || (node_is(node, "Gemm") && adds_row_at_most(node))) &&
           dtype_in(node->outputs[0]->type.dtype, MIXED_FLOATS);
}

const Literal *product_weights(const Node *node, bool *is_transposed) {
    // With a transposed a, the task may be a stack of products.
    bool is_one_product = node->def != &op_MatMulGrad && !is_transposed_at(node, 0);
    const Literal *weights = is_one_product ? constant_of(node_input(node, 1)) : NULL;
    *is_transposed = is_transposed_at(node, 1);
    return weights && weights->rank == 2 && weights->count > 0 ? weights : NULL;
}

View product_weights_view(const Literal *weights, bool is_transposed) {
    View view = view_dense(NULL, weights->dtype, shape_from(weights->dims, 2));
    return is_transposed ? view_permuted(&view, (const int64_t[]){1, 0}) : view;
}

// A vector stays as it is.
static Shape transposed_shape(Shape shape) {
    if (shape.rank >= 2) {
        int64_t *dims = shape.dims + shape.rank - 2, rows = dims[0];
        dims[0] = dims[1];
        dims[1] = rows;
    }
    return shape;
}

MatMulLayout product_layout(const Node *node, const Tensor *a, const Tensor *b) {
    bool turns_a = is_transposed_at(node, 0), turns_b = is_transposed_at(node, 1);
    Shape left = turns_a ? transposed_shape(a->shape) : a->shape;
    Shape right = turns_b ? transposed_shape(b->shape) : b->shape;
    if (!matrices_fit(&left, &right))
        fail("shapes %s%s and %s%s cannot be multiplied as matrices", shape_text(&a->shape).chars,
             turns_a ? " transposed" : "", shape_text(&b->shape).chars,
             turns_b ? " transposed" : "");
    // Transposed matrices do not lie like one tall matrix.
    return (turns_a ? matmul_stack_layout : matmul_layout)(&left, &right);
}

// `rows` and `columns` are as the product sees them.
static Matrix factor_of(const Tensor *tensor, int64_t rows, int64_t columns, bool is_transposed) {
    Matrix matrix = is_transposed ? matrix_by_columns(tensor->data, rows)
                                  : matrix_by_rows(tensor->data, columns);
    matrix.dtype = tensor->dtype;
    return matrix;
}

Product product_of(const Node *node, const MatMulLayout *layout, const Tensor *a, const Tensor *b) {
    return (Product){DTYPE_F32,
                     layout->rows,
                     layout->columns,
                     layout->depth,
                     factor_of(a, layout->rows, layout->depth, is_transposed_at(node, 0)),
                     factor_of(b, layout->depth, layout->columns, is_transposed_at(node, 1))};
}

// Makes it compute the transpose of its result.
static void transpose_task(ProductTask *task) {
    ProductTask old = *task;
    task->first = (Product){DTYPE_F32,
                            old.first.columns,
                            old.first.rows,
                            old.first.depth,
                            matrix_transposed(old.first.b),
                            matrix_transposed(old.first.a)};
    memcpy(task->batch.a_strides, old.batch.b_strides, sizeof old.batch.a_strides);
    memcpy(task->batch.b_strides, old.batch.a_strides, sizeof old.batch.b_strides);
}

// The gradient of a is dy times b transposed, and that of b is the same for the transposed task.
static ProductTask gradient_task(const OpCall *call) {
    int side = (int)attr_int(call->node, "side", 0);
    const Tensor *dx = call->out[0], *other = call->in[GRAD_OTHER];
    const Tensor *a = side ? other : dx, *b = side ? dx : other;
    MatMulLayout layout = product_layout(call->node, a, b);
    ProductTask task = {product_of(call->node, &layout, a, b), layout.batch};
    Matrix dy = factor_of(call->in[GRAD_DY], layout.rows, layout.columns, false);
    if (side)
        transpose_task(&task);
    task.first = (Product){DTYPE_F32,
                           task.first.rows,
                           task.first.depth,
                           task.first.columns,
                           side ? matrix_transposed(dy) : dy,
                           matrix_transposed(task.first.b)};
    Shape results = task.batch.shape;
    shape_push(&results, layout.rows * layout.columns);
    shape_strides(&results, task.batch.a_strides);
    if (side != is_transposed_at(call->node, side))
        transpose_task(&task);
    results.dims[results.rank - 1] = task.first.rows * task.first.columns;
    bool is_shared = shape_count(&results) != tensor_count(dx);
    task.epilogue = epilogue_plain(call, is_shared ? floats_tensor(call->scratch, results) : *dx);
    return task;
}

static void follow_strides(ProductTask *task, const View *b, bool is_transposed) {
    int rank = b->shape.rank;
    Matrix matrix = rank > 1
                        ? (Matrix){b->data, b->strides[rank - 2], b->strides[rank - 1], b->dtype}
                        : (Matrix){b->data, b->strides[0], 1, b->dtype};
    task->first.b = is_transposed && rank > 1 ? matrix_transposed(matrix) : matrix;
    for (int axis = rank - 3, place = task->batch.shape.rank - 1; axis >= 0 && place >= 0;
         axis--, place--)
        task->batch.b_strides[place] = b->shape.dims[axis] == 1 ? 0 : b->strides[axis];
}

ProductTask product_open(const OpCall *call) {
    if (call->node->def == &op_MatMulGrad)
        return gradient_task(call);
    MatMulLayout layout = product_layout(call->node, call->in[0], call->in[1]);
    ProductTask task = {product_of(call->node, &layout, call->in[0], call->in[1]), layout.batch};
    if (call->in[1]->strided) {
        View b = view_of_strided(call->scratch, call->in[1]);
        follow_strides(&task, &b, is_transposed_at(call->node, 1));
    }
    Tensor result = {.dtype = call->out[0]->dtype, layout.result, call->out[0]->data};
    task.epilogue = epilogue_open(call, result, layout.columns);
    return task;
}

void product_close(const ProductTask *task) {
    const OpCall *call = task->epilogue.call;
    const Tensor *each = &task->epilogue.result;
    if (call->node->def != &op_MatMulGrad || each->data == call->out[0]->data) {
        epilogue_close(&task->epilogue);
        return;
    }
    // An operand that several products shared gets the sum of their gradients.
    Tensor total = *call->out[0];
    total.shape.rank = MAX(total.shape.rank - 2, 0);
    shape_push(&total.shape, task->first.rows * task->first.columns);
    sum_to(call->scratch, &total, each);
}

static void multiply_items(const void *context, const Product *product, int64_t item,
                           Arena *arena) {
    const Epilogue *epilogue = context;
    int64_t count = product->rows * product->columns;
    bool is_fp32 = epilogue->result.dtype == DTYPE_F32;
    Product into = *product;
    into.c = floats_target(&epilogue->result, item * count, floats_new(arena, is_fp32 ? 0 : count));
    into.c_stride = product->columns;
    matrix_multiply(epilogue->call->multiplier, &into);
    epilogue_finish(epilogue, into.c, item * count, count);
}

void product_run(const OpCall *call) {
    ProductTask task = product_open(call);
    for_each_product(&task.first, &task.batch, multiply_items, &task.epilogue);
    product_close(&task);
}

static void shape_fused_matmul(const OpCall *call) {
    MatMulLayout layout = product_layout(call->node, call->in[0], call->in[1]);
    if (attr_find(call->node, "rank")) {
        expect_least_rank("A", call->in[0], (int)attr_int(call->node, "rank", 0));
        expect_rank("B", call->in[1], 2);
    }
    expect_shape("the bias", call->in[LAYER_BIAS], SHAPE(layout.columns));
    expect_shape("the scale", call->in[LAYER_SCALE], SHAPE(layout.columns));
    epilogue_set_shape(call, layout.result);
}

const OpDef op_FusedMatMul = {
    AMPC_OP("FusedMatMul", "AAaaa", "A"), .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
    .factor_inputs = INPUT(0) | INPUT(1), .strided_inputs = INPUT(1),
    .shape = shape_fused_matmul,          .run = product_run,
    .gradient = product_gradient};

static const OpDef op_MatMulGrad = {AMPC_OP("MatMulGrad", "BAA", "A"),
                                    .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                    .factor_inputs = INPUT(GRAD_OTHER) | INPUT(GRAD_DY),
                                    .shape = shape_from_input_0,
                                    .shape_inputs = INPUT(0),
                                    .run = product_run};

void product_gradient(Backward *b) {
    bool is_gemm = node_is(b->node, "Gemm");
    float alpha = is_gemm ? attr_float(b->node, "alpha", 1) : 1;
    Value *dy = emit_factor(b, b->dy);
    for (int side = 0; side < 2; side++) {
        Value *dx =
            EMIT_OP(b, &op_MatMulGrad, emit_shape(b, b->x[side]), emit_factor(b, b->x[!side]), dy);
        with_int(with_int(dx, "transA", is_transposed_at(b->node, 0)), "transB",
                 is_transposed_at(b->node, 1));
        give(b, (size_t)side, emit_times(b, with_int(dx, "side", side), alpha));
    }
    if (b->x[2])
        give(b, 2,
             emit_times(b, emit_sum_to(b, b->dy, b->x[2]),
                        is_gemm ? attr_float(b->node, "beta", 1) : 1));
}
