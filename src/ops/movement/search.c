// Operators that find elements by their values.
#include <inttypes.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/movement/arguments.h"
#include "ops/movement/indexing.h"
#include "ops/movement/ranking.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

static int top_k_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank);
}

static void top_k_shape(const OpCall *call) {
    require_count(call->in[1], "K", 1);
    Shape shape = call->in[0]->shape;
    int axis = top_k_axis(call);
    int64_t k = tensor_int(call->in[1], 0);
    if (k < 0 || k > shape.dims[axis])
        fail("cannot take the top %" PRId64 " along axis %d of size %" PRId64, k, axis,
             shape.dims[axis]);
    shape.dims[axis] = k;
    for (int i = 0; i < 2; i++)
        if (call->out[i])
            call->out[i]->shape = shape;
}

typedef struct {
    const Tensor *x, *values, *indices; // either output may be null
    int64_t length, k, inner;
    uint64_t key_mask; // all ones to find the largest
} TopK;

SIZED void write_top(int64_t size, const TopK *job, const Ranked *top, const char *line,
                     int64_t first) {
    for (int64_t i = 0, at = first; i < job->k; i++, at += job->inner) {
        if (job->values)
            memcpy((char *)job->values->data + at * size, line + top[i].index * size, (size_t)size);
        if (job->indices)
            ((int64_t *)job->indices->data)[at] = top[i].index;
    }
}

static void top_k_lines(void *context, int64_t begin, int64_t end) {
    const TopK *job = context;
    size_t size = dtype_size(job->x->dtype), length = (size_t)job->length;
    Arena *arena = scratch_arena();
    char *line = arena_buffer(arena, length, size);
    uint64_t *keys = arena_buffer(arena, length, sizeof *keys);
    Ranked *ranked = arena_buffer(arena, length, sizeof *ranked);
    for (int64_t at = begin; at < end; at++) {
        int64_t outer = at / job->inner, inner = at % job->inner;
        strided_copy(size, line, element_at(job->x, outer * job->length * job->inner + inner),
                     &(StridedAxis){job->length, 1, job->inner}, 1);
        order_keys(keys, job->x->dtype, line, job->length);
        for (int64_t i = 0; i < job->length; i++)
            ranked[i] = (Ranked){keys[i] ^ job->key_mask, i};
        sort_least(ranked, job->length, job->k);
        CALL_SIZED(write_top, (int64_t)size, job, ranked, line,
                   outer * job->k * job->inner + inner);
    }
    arena_free(arena);
}

// The results are sorted even where the node does not ask for that.
static void top_k_run(const OpCall *call) {
    const Tensor *x = call->in[0];
    int axis = top_k_axis(call);
    TopK job = {.x = x,
                .values = call->out[0],
                .indices = call->out[1],
                .length = x->shape.dims[axis],
                .k = tensor_int(call->in[1], 0),
                .inner = shape_span(&x->shape, axis + 1, x->shape.rank),
                .key_mask = attr_int(call->node, "largest", 1) ? UINT64_MAX : 0};
    parallel_for(tensor_count(x) / job.length, grain_for(4 * job.length), top_k_lines, &job);
}

const OpDef op_TopK = {"TopK",
                       .traits = OP_TAKES_HALF,
                       .precision = CLASS_DENY,
                       .exact_inputs = INPUT(0),
                       .shape = top_k_shape,
                       .shape_inputs = INPUT(1),
                       .run = top_k_run,
                       .gradient = top_k_gradient};

static void non_zero_run(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    const uint8_t *is_set = elements_as(call->scratch, DTYPE_BOOL, call->in[0]);
    int64_t count = shape_count(shape), found = 0;
    for (int64_t i = 0; i < count; i++)
        found += is_set[i] != 0;
    int64_t *coordinates = call_output(call, 0, SHAPE(shape->rank, found));
    if (shape->rank == 0)
        return;

    int last = shape->rank - 1;
    int64_t at[MAX_RANK] = {0};
    for (int64_t written = 0; written < found; is_set += shape->dims[last]) {
        for (at[last] = 0; at[last] < shape->dims[last]; at[last]++) {
            if (!is_set[at[last]])
                continue;
            for (int axis = 0; axis <= last; axis++)
                coordinates[axis * found + written] = at[axis];
            written++;
        }
        for (int axis = last - 1; axis >= 0 && ++at[axis] == shape->dims[axis]; axis--)
            at[axis] = 0;
    }
}

const OpDef op_NonZero = {"NonZero", .traits = OP_TAKES_HALF, .precision = CLASS_DENY,
                          .exact_inputs = INPUT(0), .run = non_zero_run};

// One position along Unique's axis.
typedef struct {
    const uint64_t *keys;
    int64_t length, index;
} Slice;

static int compare_contents(const Slice *a, const Slice *b) {
    for (int64_t i = 0; i < a->length; i++)
        if (a->keys[i] != b->keys[i])
            return a->keys[i] < b->keys[i] ? -1 : 1;
    return 0;
}

static int compare_slices(const void *left, const void *right) {
    const Slice *a = left, *b = right;
    int order = compare_contents(a, b);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static const Slice *sorted_slices(Arena *arena, const Tensor *x, int axis) {
    const Shape *shape = &x->shape;
    Shape grouped = SHAPE(shape_span(shape, 0, axis), shape->dims[axis],
                          shape_span(shape, axis + 1, shape->rank));
    size_t size = dtype_size(x->dtype), elements = (size_t)tensor_count(x);
    void *by_slice = arena_buffer(arena, elements, size);
    transpose_elements(size, by_slice, x->data, &grouped, (const int[]){1, 0, 2});
    uint64_t *keys = arena_buffer(arena, elements, sizeof *keys);
    order_keys(keys, x->dtype, by_slice, tensor_count(x));

    int64_t count = grouped.dims[1], length = grouped.dims[0] * grouped.dims[2];
    Slice *slices = NEW_ARRAY(arena, Slice, count);
    for (int64_t i = 0; i < count; i++)
        slices[i] = (Slice){keys + i * length, length, i};
    qsort(slices, (size_t)count, sizeof *slices, compare_slices);
    return slices;
}

// Output `i`, or scratch memory if it is omitted.
static int64_t *index_output(const OpCall *call, size_t i, int64_t count) {
    return call->out[i] ? call_output(call, i, SHAPE(count))
                        : arena_buffer(call->scratch, (size_t)count, sizeof(int64_t));
}

static void unique_run(const OpCall *call) {
    Tensor x = *call->in[0];
    if (!attr_find(call->node, "axis"))
        x.shape = SHAPE(tensor_count(&x));
    int axis = axis_of(attr_int(call->node, "axis", 0), x.shape.rank);
    int64_t count = x.shape.dims[axis], distinct = 0;
    const Slice *slices = sorted_slices(call->scratch, &x, axis);

    // Each group of equal slices has its start in `slices` as index, and its first use as key.
    Ranked *groups = NEW_ARRAY(call->scratch, Ranked, count);
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || compare_contents(&slices[i - 1], &slices[i]) != 0)
            groups[distinct++] = (Ranked){(uint64_t)slices[i].index, i};
    if (!attr_int(call->node, "sorted", 1))
        sort_least(groups, distinct, distinct);

    int64_t *firsts = index_output(call, 1, distinct), *inverse = index_output(call, 2, count);
    int64_t *counts = index_output(call, 3, distinct);
    for (int64_t group = 0; group < distinct; group++) {
        int64_t start = groups[group].index, end = start;
        while (end < count && compare_contents(&slices[start], &slices[end]) == 0)
            inverse[slices[end++].index] = group;
        firsts[group] = slices[start].index;
        counts[group] = end - start;
    }
    Shape shape = x.shape;
    shape.dims[axis] = distinct;
    if (call->out[0])
        take_along_axis(call_output(call, 0, shape), &x, axis, firsts, distinct);
}

const OpDef op_Unique = {"Unique", .traits = OP_TAKES_HALF, .precision = CLASS_DENY,
                         .exact_inputs = INPUT(0), .run = unique_run};
