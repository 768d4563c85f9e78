// Attention as models spell it out. Transposes are strides, and a task takes a block of queries
// from scores to result, so that the whole matrix of scores never exists.
#include <math.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/fused/fused.h"
#include "ops/layers/softmax.h"
#include "ops/linear/matrix.h"

enum { BLOCK_QUERIES = 144, BLOCK_SCORES = 1 << 16 };

// A stack of matrices.
typedef struct {
    float *data;
    Shape shape;
    int64_t strides[MAX_RANK];
} View;

typedef struct {
    View q, keys, v, mask, y; // of one rank, broadcast to one stack; the mask may have no data
    Shape result;
    float scale;
    bool zeroes_nan;
    int64_t block_rows, blocks; // `blocks` is for each matrix
    float *buffers;             // scores and results of a block, for each worker
    int64_t buffer_size;
} Attention;

// ---- Shapes

static int64_t rows_of(const View *view) {
    return view->shape.dims[view->shape.rank - 2];
}

static int64_t columns_of(const View *view) {
    return view->shape.dims[view->shape.rank - 1];
}

// The pass has checked that the attribute is a permutation.
static Ints permutation(const Node *node, const char *name, const Shape *shape) {
    Ints perm = attr_ints(node, name);
    if (perm.count > 0 && perm.count != (size_t)shape->rank)
        fail("a tensor of shape %s cannot be transposed as one of %zu axes",
             shape_text(shape).chars, perm.count);
    return perm;
}

static View view_of(const OpCall *call, size_t input, const char *perm_name) {
    const Tensor *tensor = call->in[input];
    if (!tensor)
        return (View){0};
    View plain = {tensor->data, tensor->shape};
    shape_strides(&plain.shape, plain.strides);
    View view = plain;
    Ints perm = permutation(call->node, perm_name, &plain.shape);
    for (size_t axis = 0; axis < perm.count; axis++) {
        view.shape.dims[axis] = plain.shape.dims[perm.items[axis]];
        view.strides[axis] = plain.strides[perm.items[axis]];
    }
    return view;
}

// The view as matrices of these sizes, in the stack of `like`.
static View broadcast(View view, const Shape *like, int64_t rows, int64_t columns) {
    View wide = {view.data, *like};
    wide.shape.dims[like->rank - 2] = rows;
    wide.shape.dims[like->rank - 1] = columns;
    for (int axis = 0; axis < view.shape.rank; axis++)
        wide.strides[axis + like->rank - view.shape.rank] =
            view.shape.dims[axis] == 1 ? 0 : view.strides[axis];
    return wide;
}

// Sets the result's shape, and the strides with which its transpose fills it.
static void lay_out_result(const OpCall *call, Attention *attention, Shape product) {
    Ints perm = permutation(call->node, "y_perm", &product);
    attention->result = product;
    for (size_t axis = 0; axis < perm.count; axis++)
        attention->result.dims[axis] = product.dims[perm.items[axis]];
    dims_count(product.dims, (size_t)product.rank);
    int64_t strides[MAX_RANK];
    shape_strides(&attention->result, strides);
    for (int axis = 0; axis < product.rank; axis++)
        attention->y.strides[perm.count ? perm.items[axis] : axis] = strides[axis];
}

static Attention attention_of(const OpCall *call) {
    View q = view_of(call, ATTENTION_Q, "q_perm"),
         keys = view_of(call, ATTENTION_KEYS, "keys_perm");
    View v = view_of(call, ATTENTION_V, "v_perm"), mask = view_of(call, ATTENTION_MASK, "");
    Shape scores = matmul_layout(&q.shape, &keys.shape).result;
    scores = shape_broadcast(&scores, &mask.shape);
    Shape product = matmul_layout(&scores, &v.shape).result;
    if (v.shape.rank == 1)
        shape_push(&v.shape, 1);
    Shape stack = matmul_layout(&scores, &v.shape).result;
    int64_t queries = scores.dims[scores.rank - 2], count = scores.dims[scores.rank - 1];
    Attention attention = {broadcast(q, &stack, queries, columns_of(&q)),
                           broadcast(keys, &stack, rows_of(&keys), count),
                           broadcast(v, &stack, count, columns_of(&v)),
                           broadcast(mask, &stack, queries, count),
                           {call->out[0]->data, stack},
                           .scale = attr_float(call->node, "scale", 1),
                           .zeroes_nan = attr_int(call->node, "zeroes_nan", 0) != 0};
    lay_out_result(call, &attention, product);
    return attention;
}

static void shape_attention(const OpCall *call) {
    call->out[0]->shape = attention_of(call).result;
}

// ---- Attending

// Matrix `item` of the stack, from a row on.
static Matrix matrix_at(const View *view, int64_t item, int64_t row) {
    int rank = view->shape.rank;
    int64_t offset = row * view->strides[rank - 2];
    for (int axis = rank - 3; axis >= 0; item /= view->shape.dims[axis--])
        offset += item % view->shape.dims[axis] * view->strides[axis];
    return (Matrix){view->data ? view->data + offset : NULL, view->strides[rank - 2],
                    view->strides[rank - 1]};
}

// Turns a query's products into its weights, but for a factor, which it returns.
VECTORIZED static float weigh(const Attention *attention, float *restrict scores, int64_t count,
                              Matrix mask) {
    const float *bias = mask.data;
    float scale = attention->scale;
    for (int64_t i = 0; i < count; i++)
        scores[i] = scores[i] * scale + (bias ? bias[i * mask.column_stride] : 0);
    double sum = row_exponentials(scores, scores, count, row_max(scores, count));
    if (count > 0 && !(attention->zeroes_nan && isnan(sum)))
        return (float)(1 / sum);
    memset(scores, 0, (size_t)count * sizeof *scores);
    return 1;
}

VECTORIZED static void attend_block(const Attention *attention, int64_t item, int64_t first,
                                    float *scores) {
    int64_t rows = MIN(rows_of(&attention->q) - first, attention->block_rows);
    int64_t count = columns_of(&attention->keys), size = columns_of(&attention->v);
    float factors[BLOCK_QUERIES], *sums = scores + rows * count;
    matrix_multiply(&(Product){DTYPE_F32, rows, count, columns_of(&attention->q),
                               matrix_at(&attention->q, item, first),
                               matrix_at(&attention->keys, item, 0), scores, count});
    Matrix mask = matrix_at(&attention->mask, item, first),
           y = matrix_at(&attention->y, item, first);
    for (int64_t i = 0; i < rows; i++)
        factors[i] =
            weigh(attention, scores + i * count, count, mask.data ? matrix_from(mask, i, 0) : mask);
    matrix_multiply(&(Product){DTYPE_F32, rows, size, count, matrix_by_rows(scores, count),
                               matrix_at(&attention->v, item, 0), sums, size});
    for (int64_t i = 0; i < rows; i++) {
        float *restrict row = (float *)y.data + i * y.row_stride;
        for (int64_t j = 0; j < size; j++)
            row[j * y.column_stride] = sums[i * size + j] * factors[i];
    }
}

static void attend(void *context, int worker, int64_t task) {
    const Attention *attention = context;
    budget_check();
    attend_block(attention, task / attention->blocks,
                 task % attention->blocks * attention->block_rows,
                 attention->buffers + worker * attention->buffer_size);
}

static void run_attention(const OpCall *call) {
    enum { FEWEST_QUERIES = 48 };
    Attention attention = attention_of(call);
    int64_t queries = rows_of(&attention.q),
            width = columns_of(&attention.keys) + columns_of(&attention.v);
    int64_t most_rows = MIN(MAX(BLOCK_SCORES / width, FEWEST_QUERIES), BLOCK_QUERIES);
    attention.blocks = (queries + most_rows - 1) / most_rows;
    attention.block_rows = (queries + attention.blocks - 1) / attention.blocks;
    attention.buffer_size = dims_count((int64_t[]){attention.block_rows, width}, 2);
    int64_t tasks =
        shape_span(&attention.y.shape, 0, attention.y.shape.rank - 2) * attention.blocks;
    int workers = parallel_workers(
        tasks, product_work(attention.block_rows, width, 4 * columns_of(&attention.q)));
    attention.buffers =
        arena_buffer(call->scratch, (size_t)attention.buffer_size, (size_t)workers * sizeof(float));
    parallel_tasks(tasks, workers, attend, &attention);
}

const OpDef op_FusedAttention = {"FusedAttention", .shape = shape_attention, .run = run_attention};
