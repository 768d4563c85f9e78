// FlexAttention: attention with subgraphs that change the scores and the weights. They take all of
// those at once, so with one of them it is two products around a softmax.
#include "ops/fused/scores.h"
#include "ops/layers/expect.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"
#include "ops/temporal/attention.h"

enum { STACK_RANK = 3 };

static DType softmax_type(const OpCall *call) {
    DType stated = stated_softmax_type(call->node);
    return stated ? stated : call->in[0]->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

static void check_modifier(const OpCall *call, const char *name) {
    if (!attr_find(call->node, name))
        return;
    const Graph *graph = attr_graph(call->node, name);
    if (graph->inputs.count != 1 || graph->results->input_count != 1)
        fail("%s must have one input and one output, not %zu and %zu", name, graph->inputs.count,
             graph->results->input_count);
    const Value *ends[] = {graph->inputs.items[0].value, node_input(graph->results, 0)};
    DType dtype = softmax_type(call);
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends[i]->type.dtype != dtype || ends[i]->type.container != CONTAINER_TENSOR)
            fail("'%s' of %s must be a tensor of the softmax's type, which is %s", ends[i]->name,
                 name, dtype_name(dtype));
}

static void shape_flex_attention(const OpCall *call) {
    expect_rank("Q", call->in[0], 4);
    expect_rank("K", call->in[1], 4);
    expect_rank("V", call->in[2], 4);
    check_modifier(call, "score_mod");
    check_modifier(call, "prob_mod");
    shape_attention(call);
}

// The scores keep their own type, though the subgraph may work in a half type.
static void modify(const OpCall *call, const char *name, const View *scores) {
    if (!attr_find(call->node, name))
        return;
    View given = view_converted(call->scratch, *scores, softmax_type(call));
    Tensor argument = {TENSOR_DENSE, given.dtype, given.shape, given.data}, result;
    call->run_graph(call, attr_graph(call->node, name), &argument, &result);
    if (result.kind != TENSOR_DENSE || !shape_equal(&result.shape, &scores->shape))
        fail("%s must keep the shape %s, not make it %s", name, shape_text(&scores->shape).chars,
             shape_text(&result.shape).chars);
    View modified = view_of(&result);
    view_copy(scores, &modified);
    tensor_release(&result);
}

static Matrix first_matrix(const View *stack) {
    return (Matrix){stack->data, stack->strides[STACK_RANK], stack->strides[STACK_RANK + 1],
                    stack->dtype};
}

static View stack_product(const OpCall *call, DType dtype, const View *a, const View *b) {
    Shape shape = a->shape;
    shape.dims[STACK_RANK + 1] = b->shape.dims[STACK_RANK + 1];
    View c = view_new(call->scratch, dtype, shape);
    Batch batch = {shape_from(shape.dims, STACK_RANK)};
    memcpy(batch.a_strides, a->strides, sizeof a->strides);
    memcpy(batch.b_strides, b->strides, sizeof b->strides);
    int64_t rows = shape.dims[STACK_RANK], columns = shape.dims[STACK_RANK + 1];
    Product first = {
        dtype,           rows,   columns, a->shape.dims[STACK_RANK + 1], first_matrix(a),
        first_matrix(b), c.data, columns};
    matrix_multiply_batch(call->multiplier, &first, &batch);
    return c;
}

static void attend_modified(const AttentionTask *task) {
    const OpCall *call = task->call;
    const View *operands = task->operands;
    View stack =
        stack_product(call, task->dtype, &operands[ATTENTION_Q], &operands[ATTENTION_KEYS]);
    score_math(task->dtype)->scale_rows(stack.data, 1, shape_count(&stack.shape), &task->scale);
    Shape by_heads = call->in[0]->shape;
    by_heads.dims[3] = call->in[1]->shape.dims[2];
    View scores = view_dense(stack.data, stack.dtype, by_heads);
    modify(call, "score_mod", &scores);
    softmax_along(scores.data, &(Tensor){TENSOR_DENSE, scores.dtype, by_heads, scores.data}, 3,
                  false);
    modify(call, "prob_mod", &scores);
    View y = stack_product(call, task->dtype, &stack, &operands[ATTENTION_V]);
    view_copy(&task->y, &y);
}

static void run_flex_attention(const OpCall *call) {
    AttentionTask task = attention_task(call);
    if (node_subgraph_after(call->node, NULL))
        attend_modified(&task);
    else
        attend(&task);
}

// Its softmax is in fp32 by default, so it needs no inner_precision.
const OpDef op_FlexAttention = {"FlexAttention",
                                .domain = "ai.onnx.preview",
                                .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                .factor_inputs = INPUT(0) | INPUT(1) | INPUT(2),
                                .precision = CLASS_FOLLOW,
                                .shape = shape_flex_attention,
                                .run = run_flex_attention};
