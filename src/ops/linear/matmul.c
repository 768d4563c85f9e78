#include "ops/backward/rules.h"
#include "ops/fused/product.h"

static Shape stack_shape(const Shape *shape) {
    return shape_from(shape->dims, (size_t)MAX(shape->rank - 2, 0));
}

MatMulLayout matmul_stack_layout(const Shape *a, const Shape *b) {
    if (!matrices_fit(a, b))
        fail("shapes %s and %s cannot be multiplied as matrices", shape_text(a).chars,
             shape_text(b).chars);
    MatMulLayout layout = {.rows = a->rank > 1 ? a->dims[a->rank - 2] : 1,
                           .columns = b->rank > 1 ? b->dims[b->rank - 1] : 1,
                           .depth = a->dims[a->rank - 1]};
    Shape a_stack = stack_shape(a), b_stack = stack_shape(b);
    Batch *batch = &layout.batch;
    batch->shape = shape_broadcast(&a_stack, &b_stack);
    shape_strides_as(&a_stack, &batch->shape, batch->a_strides);
    shape_strides_as(&b_stack, &batch->shape, batch->b_strides);
    for (int axis = 0; axis < batch->shape.rank; axis++) {
        batch->a_strides[axis] *= layout.rows * layout.depth;
        batch->b_strides[axis] *= layout.depth * layout.columns;
    }
    layout.result = batch->shape;
    if (a->rank > 1)
        shape_push(&layout.result, layout.rows);
    if (b->rank > 1)
        shape_push(&layout.result, layout.columns);
    return layout;
}

MatMulLayout matmul_layout(const Shape *a, const Shape *b) {
    MatMulLayout layout = matmul_stack_layout(a, b);
    if (shape_span(b, 0, b->rank - 2) == 1) {
        layout.rows *= shape_count(&layout.batch.shape);
        layout.batch.shape.rank = 0;
    }
    return layout;
}

void matmul_dense(const MatMulLayout *layout, DType dtype, const void *a, const void *b,
                  void *result) {
    Product first = {.dtype = dtype,
                     .rows = layout->rows,
                     .columns = layout->columns,
                     .depth = layout->depth,
                     .a = matrix_by_rows(a, layout->depth),
                     .b = matrix_by_rows(b, layout->columns),
                     .c = result,
                     .c_stride = layout->columns};
    matrix_multiply_batch(NULL, &first, &layout->batch);
}

static void matmul_shape(const OpCall *call) {
    call->out[0]->shape = matmul_layout(&call->in[0]->shape, &call->in[1]->shape).result;
}

static void matmul_run(const OpCall *call) {
    const Tensor *a = call->in[0], *b = call->in[1];
    if (is_product(call->node)) {
        product_run(call);
        return;
    }
    MatMulLayout layout = matmul_layout(&a->shape, &b->shape);
    matmul_dense(&layout, a->dtype, a->data, b->data, call->out[0]->data);
}

const OpDef op_MatMul = {"MatMul",
                         .traits = OP_MULTIPLIES,
                         .factor_inputs = INPUT(0) | INPUT(1),
                         .precision = CLASS_ALLOW,
                         .shape = matmul_shape,
                         .run = matmul_run,
                         .types = PRODUCT_TYPES,
                         .gradient = product_gradient};
