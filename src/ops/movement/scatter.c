// Operators that copy a tensor and update parts of it. Updates of one element apply in order,
// however many threads there are.
#include <inttypes.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/elementwise/derivative.h"
#include "ops/movement/arguments.h"
#include "ops/movement/indexing.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

typedef enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, MEAN } Reduction;
static const char *const REDUCTIONS[] = {"none", "add", "mul", "max", "min", "mean", NULL};

typedef struct {
    void *data;
    const void *updates;
    size_t size;
    Runs runs;
    Reduction reduction;
    Buckets buckets; // of the runs, for a mean
} Scatter;

// Threads divide the elements of each run, not the runs, which may coincide.
SIZED void replace_sized(size_t bytes, const Scatter *job, int64_t begin) {
    int64_t size = (int64_t)job->size, stride = job->runs.length * size;
    char *data = (char *)job->data + begin * size;
    const char *updates = (const char *)job->updates + begin * size;
    for (int64_t run = 0; run < job->runs.count; run++)
        memcpy(data + job->runs.positions[run] * stride, updates + run * stride, bytes);
}

static void replace(void *context, int64_t begin, int64_t end) {
    const Scatter *job = context;
    CALL_SIZED(replace_sized, (size_t)(end - begin) * job->size, job, begin);
}

#define UPDATE_EACH(T, formula)                                                                    \
    for (int64_t run = 0; run < job->runs.count; run++) {                                          \
        int64_t to = job->runs.positions[run] * job->runs.length, from = run * job->runs.length;   \
        for (int64_t i = begin; i < end; i++) {                                                    \
            T old = ((T *)job->data)[to + i], update = ((const T *)job->updates)[from + i];        \
            ((T *)job->data)[to + i] = (formula);                                                  \
        }                                                                                          \
    }

// Sums and products are taken in type `Wrapping`. A NaN wins a maximum or a minimum.
#define DEFINE_REDUCE(name, T, Wrapping)                                                           \
    VECTORIZED static void name(void *context, int64_t begin, int64_t end) {                       \
        const Scatter copy = *(const Scatter *)context, *job = &copy;                              \
        if (job->reduction == ADD)                                                                 \
            UPDATE_EACH(Wrapping, old + update)                                                    \
        else if (job->reduction == MULTIPLY)                                                       \
            UPDATE_EACH(Wrapping, (old) * (update))                                                \
        else if (job->reduction == MAXIMUM)                                                        \
            UPDATE_EACH(T, old >= update || old != old ? old : update)                             \
        else                                                                                       \
            UPDATE_EACH(T, old <= update || old != old ? old : update)                             \
    }

DEFINE_REDUCE(reduce_f32, float, float)
DEFINE_REDUCE(reduce_f64, double, double)
DEFINE_REDUCE(reduce_i64, int64_t, uint64_t)
DEFINE_REDUCE(reduce_u64, uint64_t, uint64_t)

static inline __int128 floored_quotient(__int128 sum, int64_t count) {
    return sum / count - (sum % count < 0);
}

#define QUOTIENT(sum, count) ((sum) / (count))

// Threads divide the positions. Type `Sum` is wide enough not to overflow.
#define DEFINE_AVERAGE(name, T, Sum, divide)                                                       \
    static void name(void *context, int64_t begin, int64_t end) {                                  \
        typedef T Element;                                                                         \
        const Scatter *job = context;                                                              \
        const Element *updates = job->updates;                                                     \
        int64_t length = job->runs.length;                                                         \
        for (int64_t position = begin; position < end; position++) {                               \
            const int64_t *start = &job->buckets.starts[position];                                 \
            Element *data = (Element *)job->data + position * length;                              \
            for (int64_t i = 0; start[0] < start[1] && i < length; i++) {                          \
                Sum sum = data[i];                                                                 \
                for (int64_t k = start[0]; k < start[1]; k++)                                      \
                    sum += updates[job->buckets.members[k] * length + i];                          \
                data[i] = (Element)divide(sum, start[1] - start[0] + 1);                           \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_AVERAGE(average_f32, float, double, QUOTIENT)
DEFINE_AVERAGE(average_f64, double, long double, QUOTIENT)
DEFINE_AVERAGE(average_i64, int64_t, __int128, floored_quotient)
DEFINE_AVERAGE(average_u64, uint64_t, __int128, floored_quotient)

static const struct {
    ParallelBody *reduce, *average;
} KERNELS[DTYPE_COUNT] = {
    [DTYPE_F32] = {reduce_f32, average_f32},
    [DTYPE_F64] = {reduce_f64, average_f64},
    [DTYPE_I64] = {reduce_i64, average_i64},
    [DTYPE_U64] = {reduce_u64, average_u64},
};

static void update(const OpCall *call, Scatter *job, DType dtype) {
    Runs runs = job->runs;
    if (job->reduction == MEAN) {
        int64_t positions = tensor_count(call->out[0]) / runs.length;
        job->buckets = buckets_of(call->scratch, runs.positions, runs.count, positions);
        parallel_for(positions, grain_for(runs.length * (1 + runs.count / positions)),
                     KERNELS[dtype].average, job);
        return;
    }
    // Threads that shared a cache line would slow each other down.
    parallel_for(runs.length, MAX(grain_for(runs.count), BUFFER_ALIGNMENT),
                 job->reduction == REPLACE ? replace : KERNELS[dtype].reduce, job);
}

static void scatter(const OpCall *call, Runs runs) {
    const Tensor *data = call->in[0], *updates = call->in[2], *y = call->out[0];
    Scatter job = {y->data, updates->data, dtype_size(y->dtype), runs,
                   (Reduction)attr_choice(call->node, "reduction", REDUCTIONS)};
    if (job.reduction == REPLACE || KERNELS[y->dtype].reduce) {
        copy_elements(job.size, y->data, data->data, tensor_count(y));
        update(call, &job, y->dtype);
        return;
    }
    if (y->dtype == DTYPE_BOOL && job.reduction == MEAN)
        fail("reduction 'mean' takes numbers, not booleans");
    // Narrower integers give the same results as int64.
    if (y->dtype == DTYPE_BOOL && job.reduction == ADD)
        job.reduction = MAXIMUM;
    job.data = elements_as(call->scratch, DTYPE_I64, data);
    job.updates = elements_as(call->scratch, DTYPE_I64, updates);
    update(call, &job, DTYPE_I64);
    convert_elements(y->dtype, y->data, DTYPE_I64, job.data, tensor_count(y));
}

// Any number of updates may pile up in one element. A minimum or a maximum would be safe, but
// onnxruntime has no reduction at all in half.
static PrecisionClass scatter_classify(const Node *node) {
    const char *reduction = attr_string(node, "reduction", REDUCTIONS[REPLACE]);
    return same(reduction, REDUCTIONS[REPLACE]) ? CLASS_FOLLOW : CLASS_DENY;
}

// Opset raising replaces it with ScatterElements.
const OpDef op_Scatter = {"Scatter", .precision = CLASS_FOLLOW};

static int elements_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", 0), call->in[0]->shape.rank);
}

static void scatter_elements_shape(const OpCall *call) {
    check_element_indices(&call->in[0]->shape, &call->in[1]->shape, elements_axis(call));
    require_shape(call->in[2], "updates", call->in[1]->shape);
    shape_like_input(call);
}

static void scatter_elements_run(const OpCall *call) {
    scatter(call,
            runs_of_elements(call->scratch, &call->in[0]->shape, call->in[1], elements_axis(call)));
}

// `gather` is the operator that reads the places which the node updates.
static void scatter_gradient(Backward *b, const OpDef *gather) {
    Reduction reduction = (Reduction)attr_choice(b->node, "reduction", REDUCTIONS);
    Value *data = b->x[0], *indices = b->x[1], *updates = b->x[2];
    if (reduction == REPLACE) {
        moved_gradient(b);
    } else if (reduction == ADD) {
        give(b, 0, b->dy);
        give(b, 2, with_attributes(b, EMIT_OP(b, gather, b->dy, indices)));
    } else if (reduction == MULTIPLY) {
        fail_as(STATUS_UNSUPPORTED, "there is no gradient rule for reduction 'mul'");
    } else { // the winners share the gradient, and in a mean every term wins
        Value *one = emit_scalar(b, 1), *kept, *won;
        if (reduction == MEAN) {
            kept = EMIT(b, "Expand", one, emit_shape(b, data));
            won = EMIT(b, "Expand", one, emit_shape(b, updates));
        } else {
            Value *best = with_attributes(b, EMIT_OP(b, gather, b->y, indices));
            kept = emit_where_equal(b, one, data, b->y);
            won = emit_where_equal(b, one, updates, best);
        }
        Value *ties = with_attributes(b, EMIT_OP(b, b->node->def, kept, indices, won));
        attr_set_string(ties->producer, "reduction", REDUCTIONS[ADD]);
        Value *share = EMIT(b, "Div", b->dy, ties);
        give(b, 0, EMIT(b, "Mul", share, kept));
        give(b, 2, EMIT(b, "Mul", with_attributes(b, EMIT_OP(b, gather, share, indices)), won));
    }
}

static void scatter_elements_gradient(Backward *b) {
    scatter_gradient(b, op_find("", "GatherElements"));
}

const OpDef op_ScatterElements = {"ScatterElements",
                                  .precision = CLASS_FOLLOW,
                                  .classify = scatter_classify,
                                  .shape = scatter_elements_shape,
                                  .run = scatter_elements_run,
                                  .gradient = scatter_elements_gradient};

static void scatter_nd_shape(const OpCall *call) {
    require_shape(call->in[2], "updates",
                  shape_of_tuples(&call->in[0]->shape, &call->in[1]->shape, 0));
    shape_like_input(call);
}

static void scatter_nd_run(const OpCall *call) {
    scatter(call, runs_of_tuples(call->scratch, &call->in[0]->shape, call->in[1], 0));
}

static void scatter_nd_gradient(Backward *b) {
    scatter_gradient(b, op_find("", "GatherND"));
}

const OpDef op_ScatterND = {"ScatterND",
                            .precision = CLASS_FOLLOW,
                            .classify = scatter_classify,
                            .shape = scatter_nd_shape,
                            .run = scatter_nd_run,
                            .gradient = scatter_nd_gradient};

static int sequence_axis(const OpCall *call) {
    int axis = axis_of(attr_int(call->node, "axis", -2), call->in[0]->shape.rank);
    if (axis == 0)
        fail("'axis' must not be the batch axis");
    return axis;
}

static void tensor_scatter_shape(const OpCall *call) {
    const Shape *cache = &call->in[0]->shape, *update = &call->in[1]->shape;
    int axis = sequence_axis(call);
    Shape fitting = *cache;
    fitting.dims[axis] = MIN(cache->dims[axis], update->dims[axis]);
    if (!shape_equal(update, &fitting))
        fail("an update of shape %s does not fit a cache of shape %s along axis %d",
             shape_text(update).chars, shape_text(cache).chars, axis);
    if (call->in[2])
        require_shape(call->in[2], "write_indices", SHAPE(cache->dims[0]));
    shape_like_input(call);
}

static void tensor_scatter_run(const OpCall *call) {
    enum { LINEAR, CIRCULAR };
    static const char *const MODES[] = {"linear", "circular", NULL};
    const Tensor *update = call->in[1], *y = call->out[0];
    size_t size = dtype_size(y->dtype);
    int mode = attr_choice(call->node, "mode", MODES), axis = sequence_axis(call);
    int64_t capacity = y->shape.dims[axis], length = update->shape.dims[axis];
    int64_t heads = shape_span(&y->shape, 1, axis);
    int64_t inner = shape_span(&y->shape, axis + 1, y->shape.rank);

    copy_elements(size, y->data, call->in[0]->data, tensor_count(y));
    for (int64_t batch = 0; batch < y->shape.dims[0]; batch++) {
        int64_t at = call->in[2] ? tensor_int(call->in[2], batch) : 0;
        if (mode == CIRCULAR)
            at = (at % capacity + capacity) % capacity;
        else if (at < 0 || at > capacity - length)
            fail("write index %" PRId64 " is out of range for %" PRId64
                 " steps in a cache of %" PRId64,
                 at, length, capacity);
        for (int64_t done = 0; done < length; at = 0) {
            int64_t count = MIN(length - done, capacity - at);
            StridedAxis axes[] = {{heads, capacity * inner, length * inner}, {count * inner, 1, 1}};
            strided_copy(size, element_at(y, (batch * heads * capacity + at) * inner),
                         element_at(update, (batch * heads * length + done) * inner), axes, 2);
            done += count;
        }
    }
}

const OpDef op_TensorScatter = {"TensorScatter",           .traits = OP_MOVES,
                                .precision = CLASS_FOLLOW, .shape = tensor_scatter_shape,
                                .run = tensor_scatter_run, .gradient = moved_gradient};
