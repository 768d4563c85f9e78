// Attention as models spell it out. Its Transposes are strides.
#include "ops/floats.h"
#include "ops/fused/attend.h"
#include "ops/gradient.h"
#include "ops/layers/expect.h"
#include "ops/linear/matrix.h"

enum { GRAD_DY = ATTENTION_INPUTS };

static int64_t columns_of(const View *view) {
    return view->shape.dims[view->shape.rank - 1];
}

// The pass has checked that the attribute is a permutation.
static View permuted(const Node *node, const char *name, View view) {
    Ints perm = attr_ints(node, name);
    if (perm.count > 0 && perm.count != (size_t)view.shape.rank)
        fail("a tensor of shape %s cannot be transposed as one of %zu axes",
             shape_text(&view.shape).chars, perm.count);
    return perm.count ? view_permuted(&view, perm.items) : view;
}

// The view as matrices of these sizes, in the stack of `like`.
static View broadcast(View view, const Shape *like, int64_t rows, int64_t columns) {
    View wide = {view.data, view.dtype, *like};
    wide.shape.dims[like->rank - 2] = rows;
    wide.shape.dims[like->rank - 1] = columns;
    for (int axis = 0; axis < view.shape.rank; axis++)
        wide.strides[axis + like->rank - view.shape.rank] =
            view.shape.dims[axis] == 1 ? 0 : view.strides[axis];
    return wide;
}

static const char *const PERMS[] = {"q_perm", "keys_perm", "v_perm", ""};

// Of tensors that are shaped like the inputs.
static void view_tensors(const OpCall *call, const Tensor *const *tensors, View *views) {
    for (int i = 0; i < ATTENTION_INPUTS; i++)
        views[i] = view_dense(tensors[i] ? tensors[i]->data : NULL,
                              tensors[i] ? tensors[i]->dtype : DTYPE_F32,
                              call->in[i] ? call->in[i]->shape : (Shape){0});
}

// Makes those views a task's operands. Returns the result's shape before its Transpose.
static Shape stack_operands(const OpCall *call, View *views) {
    for (int i = 0; i < ATTENTION_INPUTS; i++)
        views[i] = permuted(call->node, PERMS[i], views[i]);
    View q = views[ATTENTION_Q], v = views[ATTENTION_V];
    Shape scores = matmul_layout(&q.shape, &views[ATTENTION_KEYS].shape).result;
    scores = shape_broadcast(&scores, &views[ATTENTION_MASK].shape);
    Shape product = matmul_layout(&scores, &v.shape).result;
    if (v.shape.rank == 1)
        shape_push(&v.shape, 1);
    Shape stack = matmul_layout(&scores, &v.shape).result;
    int64_t queries = scores.dims[scores.rank - 2], keys = scores.dims[scores.rank - 1];
    views[ATTENTION_Q] = broadcast(q, &stack, queries, columns_of(&q));
    views[ATTENTION_KEYS] = broadcast(views[ATTENTION_KEYS], &stack, columns_of(&q), keys);
    views[ATTENTION_V] = broadcast(v, &stack, keys, columns_of(&v));
    views[ATTENTION_MASK] = broadcast(views[ATTENTION_MASK], &stack, queries, keys);
    return product;
}

static void shape_attention(const OpCall *call) {
    View operands[ATTENTION_INPUTS];
    view_tensors(call, call->in, operands);
    View product = {.shape = stack_operands(call, operands)};
    call->out[0]->shape = permuted(call->node, "y_perm", product).shape;
}

// Returns the size of the groups of heads that share them.
static int64_t view_keys_and_values(const OpCall *call, View *views) {
    bool heads_stay = call->out[0]->shape.rank < MAX_RANK;
    for (int i = ATTENTION_KEYS; i <= ATTENTION_V; i++) {
        Ints perm = attr_ints(call->node, PERMS[i]);
        heads_stay &= perm.count < 2 || perm.items[1] == 1;
    }
    if (heads_stay)
        return view_repeated_heads(call->scratch, call->in[ATTENTION_KEYS], call->in[ATTENTION_V],
                                   views + ATTENTION_KEYS);
    for (int i = ATTENTION_KEYS; i <= ATTENTION_V; i++)
        views[i] = view_of_strided(call->scratch, call->in[i]);
    return 1;
}

static AttentionTask task_of(const OpCall *call, const Tensor *y) {
    AttentionTask task = {call, DTYPE_F32, .scale = attr_float(call->node, "scale", 1),
                          .window = {UNBOUNDED, UNBOUNDED},
                          .nan_rule =
                              attr_int(call->node, "zeroes_nan", 0) ? ZERO_FOR_ANY_NAN : NAN_STAYS};
    view_tensors(call, call->in, task.operands);
    bool is_strided = call->in[ATTENTION_KEYS]->strided || call->in[ATTENTION_V]->strided;
    int64_t group = is_strided ? view_keys_and_values(call, task.operands) : 1;
    stack_operands(call, task.operands);
    View *mask = &task.operands[ATTENTION_MASK], dense = view_of(y);
    mask->data = mask->data ? (void *)floats_of(call->scratch, call->in[ATTENTION_MASK]) : NULL;
    mask->dtype = DTYPE_F32;
    task.y = (View){y->data, y->dtype, task.operands[ATTENTION_Q].shape};
    task.y.shape.dims[task.y.shape.rank - 1] = columns_of(&task.operands[ATTENTION_V]);
    Ints perm = attr_ints(call->node, "y_perm");
    for (int axis = 0; axis < y->shape.rank; axis++)
        task.y.strides[perm.count ? perm.items[axis] : axis] = dense.strides[axis];
    if (group > 1) {
        for (int i = 0; i < ATTENTION_INPUTS; i++)
            task.operands[i] =
                view_grouped(task.operands[i], group, i == ATTENTION_KEYS || i == ATTENTION_V);
        task.y = view_grouped(task.y, group, false);
    }
    return task;
}

static void run_attention(const OpCall *call) {
    AttentionTask task = task_of(call, call->out[0]);
    attend(&task);
}

static void shape_gradients(const OpCall *call) {
    for (size_t i = 0; i < ATTENTION_INPUTS; i++)
        if (call->out[i])
            call->out[i]->shape = call->in[i]->shape;
}

static void run_gradients(const OpCall *call) {
    AttentionTask task = task_of(call, call->in[GRAD_DY]);
    View gradients[ATTENTION_INPUTS];
    view_tensors(call, (const Tensor *const *)call->out, gradients);
    stack_operands(call, gradients);
    attend_backward(&task, gradients);
}

#define FACTORS (INPUT(ATTENTION_Q) | INPUT(ATTENTION_KEYS) | INPUT(ATTENTION_V))

static const OpDef op_FusedAttentionGrad = {
    AMPC_OP("FusedAttentionGrad", "AAAaA", "aaaa"), .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
    .factor_inputs = FACTORS | INPUT(GRAD_DY), .shape = shape_gradients, .run = run_gradients};

static void attention_gradient(Backward *b) {
    Node *grad =
        emit_like(b, &op_FusedAttentionGrad, VALUES(b->x[0], b->x[1], b->x[2], b->x[3], b->dy));
    for (size_t i = 0; i < ATTENTION_INPUTS; i++)
        give_output(b, i, grad, i);
}

const OpDef op_FusedAttention = {AMPC_OP("FusedAttention", "AAAa", "A"),
                                 .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                 .factor_inputs = FACTORS,
                                 .strided_inputs = INPUT(ATTENTION_KEYS) | INPUT(ATTENTION_V),
                                 .shape = shape_attention,
                                 .run = run_attention,
                                 .gradient = attention_gradient};
