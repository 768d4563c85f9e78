#include "ops/movement/indexing.h"

#include <inttypes.h>

#include "base/parallel.h"
#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"

static inline int64_t checked_index(int64_t index, const Shape *data, int axis) {
    int64_t dim = data->dims[axis];
    if (index < -dim || index >= dim)
        fail("index %" PRId64 " is out of range for axis %d of size %" PRId64, index, axis, dim);
    return index < 0 ? index + dim : index;
}

const int64_t *positions_along_axis(Arena *arena, const Shape *data, const Tensor *indices,
                                    int axis) {
    int64_t *positions = elements_as(arena, DTYPE_I64, indices), count = tensor_count(indices);
    for (int64_t i = 0; i < count; i++)
        positions[i] = checked_index(positions[i], data, axis);
    return positions;
}

void check_element_indices(const Shape *data, const Shape *indices, int axis) {
    bool fits = indices->rank == data->rank;
    for (int other = 0; fits && other < data->rank; other++)
        fits = other == axis || indices->dims[other] <= data->dims[other];
    if (!fits)
        fail("indices of shape %s do not fit data of shape %s off axis %d",
             shape_text(indices).chars, shape_text(data).chars, axis);
}

typedef struct {
    const Shape *data, *indices;
    int axis;
    int64_t *positions; // start as the indices
} ElementIndices;

static void locate_rows(void *context, int64_t begin, int64_t end) {
    const ElementIndices *job = context;
    const int64_t *dims = job->indices->dims;
    int last = job->data->rank - 1;
    int64_t strides[MAX_RANK];
    shape_strides(job->data, strides);
    int64_t indexed_stride = strides[job->axis];
    strides[job->axis] = 0;
    for (int64_t row = begin; row < end; row++) {
        int64_t first = 0, *positions = job->positions + row * dims[last];
        for (int64_t axis = last - 1, rest = row; rest > 0; rest /= dims[axis--])
            first += rest % dims[axis] * strides[axis];
        for (int64_t i = 0; i < dims[last]; i++)
            positions[i] = first + i * strides[last] +
                           checked_index(positions[i], job->data, job->axis) * indexed_stride;
    }
}

Runs runs_of_elements(Arena *arena, const Shape *data, const Tensor *indices, int axis) {
    ElementIndices job = {data, &indices->shape, axis, elements_as(arena, DTYPE_I64, indices)};
    int64_t count = tensor_count(indices), row = indices->shape.dims[data->rank - 1];
    if (count > 0)
        parallel_for(count / row, grain_for(row), locate_rows, &job);
    return (Runs){job.positions, count, 1};
}

Shape shape_of_tuples(const Shape *data, const Shape *indices, int64_t batch_rank) {
    bool fits = batch_rank >= 0 && batch_rank < MIN(data->rank, indices->rank) &&
                indices->dims[indices->rank - 1] <= data->rank - batch_rank;
    for (int axis = 0; fits && axis < batch_rank; axis++)
        fits = indices->dims[axis] == data->dims[axis];
    if (!fits)
        fail("indices of shape %s do not fit data of shape %s with %" PRId64 " batch dimensions",
             shape_text(indices).chars, shape_text(data).chars, batch_rank);
    Shape shape = shape_from(indices->dims, (size_t)indices->rank - 1);
    for (int64_t axis = batch_rank + indices->dims[shape.rank]; axis < data->rank; axis++)
        shape_push(&shape, data->dims[axis]);
    return shape;
}

Runs runs_of_tuples(Arena *arena, const Shape *data, const Tensor *indices, int batch_rank) {
    int last = indices->shape.rank - 1;
    int sliced = batch_rank + (int)indices->shape.dims[last];
    int64_t batches = shape_span(data, 0, batch_rank);
    int64_t per_batch = shape_span(&indices->shape, batch_rank, last);
    const int64_t *index = elements_as(arena, DTYPE_I64, indices);
    int64_t *positions = arena_buffer(arena, (size_t)(batches * per_batch), sizeof *positions);
    for (int64_t batch = 0; batch < batches; batch++) {
        for (int64_t i = 0; i < per_batch; i++) {
            int64_t position = batch;
            for (int axis = batch_rank; axis < sliced; axis++)
                position = position * data->dims[axis] + checked_index(*index++, data, axis);
            positions[batch * per_batch + i] = position;
        }
    }
    return (Runs){positions, batches * per_batch, shape_span(data, sliced, data->rank)};
}

Buckets buckets_of(Arena *arena, const int64_t *positions, int64_t count, int64_t bound) {
    int64_t *starts = NEW_ARRAY(arena, int64_t, bound + 1);
    int64_t *members = arena_buffer(arena, (size_t)count, sizeof *members);
    for (int64_t i = 0; i < count; i++)
        starts[positions[i]]++;
    for (int64_t position = 0; position < bound; position++)
        starts[position + 1] += starts[position];
    // Each now tells its bucket's end, and comes down to the start as the bucket fills.
    for (int64_t i = count - 1; i >= 0; i--)
        members[--starts[positions[i]]] = i;
    return (Buckets){starts, members};
}

typedef struct {
    char *to;
    const char *from;
    Runs runs;
    int64_t run_bytes, block_bytes;
} Taking;

SIZED void take_sized(int64_t size, const Taking *job, int64_t begin, int64_t end) {
    const int64_t *positions = job->runs.positions;
    int64_t count = job->runs.count, first = begin % count;
    char *restrict to = job->to + begin * size;
    for (int64_t block = begin / count; block * count < end; block++, first = 0) {
        const char *from = job->from + block * job->block_bytes;
        int64_t stop = MIN(count, end - block * count);
        for (int64_t i = first; i < stop; i++, to += size)
            memcpy(to, from + positions[i] * size, (size_t)size);
    }
}

static void take_range(void *context, int64_t begin, int64_t end) {
    const Taking *job = context;
    CALL_SIZED(take_sized, job->run_bytes, job, begin, end);
}

// Takes the same runs from each block that the axes before `axis` divide the tensor into.
static void take_from_blocks(void *to, const Tensor *from, int axis, Runs runs) {
    int64_t size = (int64_t)dtype_size(from->dtype), blocks = shape_span(&from->shape, 0, axis);
    Taking job = {to, from->data, runs, runs.length * size,
                  shape_span(&from->shape, axis, from->shape.rank) * size};
    if (runs.length > 0)
        parallel_for(blocks * runs.count, grain_for(runs.length), take_range, &job);
}

void take_runs(void *to, const Tensor *from, Runs runs) {
    take_from_blocks(to, from, 0, runs);
}

void take_along_axis(void *to, const Tensor *from, int axis, const int64_t *positions,
                     int64_t count) {
    int64_t length = shape_span(&from->shape, axis + 1, from->shape.rank);
    take_from_blocks(to, from, axis, (Runs){positions, count, length});
}
