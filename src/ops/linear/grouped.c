// GroupedMatMul, the product of a mixture of experts. A selection is one token's choice of one
// group. All those of a group are gathered, so that its weights are read once, in one product.
#include "ops/gradient.h"
#include "ops/layers/expect.h"
#include "ops/linear/matrix.h"
#include "ops/movement/arguments.h"
#include "ops/movement/indexing.h"

enum { IN_X, IN_WEIGHTS, IN_INDICES, IN_BIAS };

static bool is_transposed(const OpCall *call) {
    return attr_int(call->node, "transB", 0) != 0;
}

static void grouped_shape(const OpCall *call) {
    expect_rank("input", call->in[IN_X], 2);
    expect_rank("weights", call->in[IN_WEIGHTS], 3);
    expect_rank("group_indices", call->in[IN_INDICES], 2);
    const int64_t *x = call->in[IN_X]->shape.dims, *weights = call->in[IN_WEIGHTS]->shape.dims;
    int64_t groups = weights[0], columns = weights[is_transposed(call) ? 1 : 2];
    int64_t choices = call->in[IN_INDICES]->shape.dims[1];
    expect_shape("weights", call->in[IN_WEIGHTS],
                 is_transposed(call) ? SHAPE(groups, columns, x[1]) : SHAPE(groups, x[1], columns));
    expect_shape("group_indices", call->in[IN_INDICES], SHAPE(x[0], choices));
    expect_shape("bias", call->in[IN_BIAS], SHAPE(groups, columns));
    call->out[0]->shape = SHAPE(x[0], choices, columns);
}

typedef struct {
    int64_t number, count;
    const int64_t *selections; // places in the indices
    Matrix tokens;             // a row of x for each selection
    Arena *arena;
} Group;

typedef void GroupVisitor(const OpCall *call, const Group *group);

static Matrix rows_of(Arena *arena, const Tensor *tensor, const int64_t *rows, int64_t count) {
    int64_t length = tensor->shape.dims[tensor->shape.rank - 1];
    void *data = arena_buffer(arena, (size_t)count, (size_t)length * dtype_size(tensor->dtype));
    take_runs(data, tensor, (Runs){rows, count, length});
    return (Matrix){data, length, 1, tensor->dtype};
}

// Visits the groups that some token has chosen.
static void for_each_group(const OpCall *call, int64_t groups, GroupVisitor *visit) {
    const Tensor *indices = call->in[IN_INDICES];
    int64_t total = tensor_count(indices);
    const int64_t *chosen = elements_as(call->scratch, DTYPE_I64, indices);
    for (int64_t i = 0; i < total; i++)
        if (chosen[i] < 0 || chosen[i] >= groups)
            fail("group index %" PRId64 " is out of range for %" PRId64 " groups", chosen[i],
                 groups);
    Buckets buckets = buckets_of(call->scratch, chosen, total, groups);
    Arena *arena = scratch_arena();
    for (int64_t number = 0; number < groups; number++) {
        int64_t start = buckets.starts[number], count = buckets.starts[number + 1] - start;
        if (count == 0)
            continue;
        const int64_t *selections = buckets.members + start;
        int64_t *tokens = arena_buffer(arena, (size_t)count, sizeof *tokens);
        for (int64_t i = 0; i < count; i++)
            tokens[i] = selections[i] / indices->shape.dims[1];
        visit(call, &(Group){number, count, selections,
                             rows_of(arena, call->in[IN_X], tokens, count), arena});
        arena_reset(arena);
    }
    arena_free(arena);
}

static void multiply_group(const OpCall *call, const Group *group) {
    const Tensor *weights = call->in[IN_WEIGHTS], *bias = call->in[IN_BIAS], *y = call->out[0];
    int64_t depth = call->in[IN_X]->shape.dims[1], columns = y->shape.dims[2];
    Matrix b = {element_at(weights, group->number * depth * columns), weights->shape.dims[2], 1,
                weights->dtype};
    size_t row_size = (size_t)columns * dtype_size(y->dtype);
    char *rows = arena_buffer(group->arena, (size_t)group->count, row_size);
    for (int64_t i = 0; bias && i < group->count; i++)
        memcpy(rows + (size_t)i * row_size, element_at(bias, group->number * columns), row_size);
    matrix_multiply(call->multiplier,
                    &(Product){y->dtype, group->count, columns, depth, group->tokens,
                               is_transposed(call) ? matrix_transposed(b) : b, rows, columns,
                               .accumulate = bias});
    for (int64_t i = 0; i < group->count; i++)
        memcpy(element_at(y, group->selections[i] * columns), rows + (size_t)i * row_size,
               row_size);
}

static void grouped_run(const OpCall *call) {
    for_each_group(call, call->in[IN_WEIGHTS]->shape.dims[0], multiply_group);
}

// ---- The gradient of the weights, from x, the weights' shape, the indices and dy.

enum { IN_DY = IN_BIAS };

static void weights_grad_shape(const OpCall *call) {
    call->out[0]->shape = tensor_as_shape(call->in[IN_WEIGHTS]);
}

static void differentiate_group(const OpCall *call, const Group *group) {
    const Tensor *dw = call->out[0];
    int64_t rows = dw->shape.dims[1], columns = dw->shape.dims[2];
    Matrix x = group->tokens;
    Matrix dy = rows_of(group->arena, call->in[IN_DY], group->selections, group->count);
    matrix_multiply(call->multiplier,
                    &(Product){DTYPE_F32, rows, columns, group->count,
                               matrix_transposed(is_transposed(call) ? dy : x),
                               is_transposed(call) ? x : dy,
                               element_at(dw, group->number * rows * columns), columns});
}

static void weights_grad_run(const OpCall *call) {
    memset(call->out[0]->data, 0, tensor_size(call->out[0]));
    for_each_group(call, call->out[0]->shape.dims[0], differentiate_group);
}

static const OpDef op_GroupedWeightsGrad = {
    AMPC_OP("GroupedWeightsGrad", "ABCA", "A"), .traits = OP_MULTIPLIES,
    .shape = weights_grad_shape, .shape_inputs = INPUT(IN_WEIGHTS), .run = weights_grad_run};

static void grouped_gradient(Backward *b) {
    Value *x = b->x[IN_X], *weights = b->x[IN_WEIGHTS], *indices = b->x[IN_INDICES];
    give(b, IN_WEIGHTS,
         with_attributes(
             b, EMIT_OP(b, &op_GroupedWeightsGrad, x, emit_shape(b, weights), indices, b->dy)));

    // Each selection goes back through its group as a token of its own.
    Value *dy = with_int(EMIT(b, "Flatten", b->dy), "axis", 2);
    Value *chosen = with_int(EMIT(b, "Flatten", indices), "axis", 2);
    Value *each = with_int(EMIT(b, "GroupedMatMul", dy, weights, chosen), "transB",
                           !attr_int(b->node, "transB", 0));
    Value *width = with_int(emit_shape(b, x), "start", 1);
    Value *shape = with_int(EMIT(b, "Concat", emit_shape(b, indices), width), "axis", 0);
    Value *by_token = with_int(EMIT(b, "Reshape", each, shape), "allowzero", 1);
    give(b, IN_X, with_int(EMIT(b, "ReduceSum", by_token, EMIT_INTS(b, 1)), "keepdims", 0));

    if (b->x[IN_BIAS]) {
        Value *sums = EMIT(b, "ScatterND", emit_zeros(b, b->x[IN_BIAS], DTYPE_F32), chosen, dy);
        attr_set_string(sums->producer, "reduction", "add");
        give(b, IN_BIAS, sums);
    }
}

const OpDef op_GroupedMatMul = {"GroupedMatMul",
                                .traits = OP_MULTIPLIES,
                                .factor_inputs = INPUT(IN_X) | INPUT(IN_WEIGHTS),
                                .precision = CLASS_ALLOW,
                                .bias_inputs = INPUT(IN_BIAS),
                                .shape = grouped_shape,
                                .run = grouped_run,
                                .gradient = grouped_gradient};
