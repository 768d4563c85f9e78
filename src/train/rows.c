#include "train/rows.h"

#include <stdlib.h>

#include "ops/random/generator.h"

const Shard *shard_of(const Rows *rows, int64_t row) {
    size_t low = 0, high = rows->shards.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(rows->shards.items[middle].first <= row ? &low : &high) = middle;
    }
    return &rows->shards.items[low];
}

const void *shard_elements(Arena *arena, const Shard *shard, size_t column, int64_t first,
                           int64_t count) {
    const Tensor *tensor = &shard->columns[column];
    if (!shard->stored[column])
        return element_at(tensor, first);
    size_t width = dtype_size(tensor->dtype);
    void *elements = arena_buffer(arena, (size_t)count, width);
    stored_array_read(shard->stored[column], (size_t)first * width, (size_t)count * width,
                      elements);
    return elements;
}

static int64_t selected_row(Selection selection, int64_t i) {
    return selection.indices ? selection.indices[selection.first + i] : selection.first + i;
}

static void gather_column(const Rows *rows, Selection selection, size_t column, const Tensor *to) {
    Arena *scratch = scratch_arena();
    int64_t width = shape_span(&to->shape, 1, to->shape.rank);
    for (int64_t i = 0, count = 0; i < selection.count; i += count) {
        int64_t row = selected_row(selection, i);
        const Shard *shard = shard_of(rows, row);
        // Rows in their own order are read together.
        count = selection.indices ? 1 : MIN(selection.count - i, shard->first + shard->count - row);
        const void *from =
            shard_elements(scratch, shard, column, (row - shard->first) * width, count * width);
        convert_elements(to->dtype, element_at(to, i * width), shard->columns[column].dtype, from,
                         count * width);
        arena_reset(scratch);
    }
    arena_free(scratch);
}

// ---- Rows of different lengths

int64_t rounded_length(int64_t length) {
    enum { LEAST_STEP = 4, STEPS = 16 };
    int64_t step = LEAST_STEP;
    while (step * STEPS < length)
        step *= 2;
    return (length + step - 1) / step * step;
}

static int64_t batch_length(const Rows *rows, Selection selection) {
    if (rows->padding->length)
        return rows->padding->length;
    int64_t longest = 0;
    for (int64_t i = 0; i < selection.count; i++)
        longest = MAX(longest, rows->lengths[selected_row(selection, i)]);
    return MIN(rounded_length(longest), rows->padding->width);
}

// Copies what two blocks have in common from this axis on, with their starts or their ends aligned.
static void copy_overlap(Tensor to, Tensor from, int axis, bool aligns_ends) {
    int rank = to.shape.rank;
    int64_t to_size = to.shape.dims[axis], from_size = from.shape.dims[axis];
    int64_t to_stride = shape_span(&to.shape, axis + 1, rank);
    int64_t from_stride = shape_span(&from.shape, axis + 1, rank), count = MIN(to_size, from_size);
    to.data = element_at(&to, aligns_ends ? (to_size - count) * to_stride : 0);
    from.data = element_at(&from, aligns_ends ? (from_size - count) * from_stride : 0);
    if (to_stride == from_stride) {
        convert_elements(to.dtype, to.data, from.dtype, from.data, count * to_stride);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        copy_overlap(to, from, axis + 1, aligns_ends);
        to.data = element_at(&to, to_stride);
        from.data = element_at(&from, from_stride);
    }
}

static void fill_tensor(const Tensor *tensor, int64_t filler) {
    int64_t count = tensor_count(tensor);
    convert_elements(tensor->dtype, tensor->data, DTYPE_I64, &filler, MIN(count, 1));
    for (int64_t done = 1; done < count; done *= 2)
        memcpy(element_at(tensor, done), tensor->data,
               (size_t)MIN(done, count - done) * dtype_size(tensor->dtype));
}

static void gather_padded(const Rows *rows, Selection selection, size_t column, const Tensor *to) {
    const Padding *padding = rows->padding;
    fill_tensor(to, padding->fillers[column]);
    if (rows->is_shared[column]) {
        copy_overlap(*to, rows->shards.items[0].columns[column], 0, padding->is_left);
        return;
    }
    Arena *scratch = scratch_arena();
    for (int64_t i = 0; i < selection.count; i++) {
        int64_t row = selected_row(selection, i);
        const Shard *shard = shard_of(rows, row);
        Tensor from = shard->columns[column], place = *to;
        int64_t size = shape_span(&from.shape, 1, from.shape.rank);
        from.data =
            (void *)shard_elements(scratch, shard, column, (row - shard->first) * size, size);
        place.data = element_at(to, i * shape_span(&to->shape, 1, to->shape.rank));
        copy_overlap(place, from, 1, padding->is_left);
        arena_reset(scratch);
    }
    arena_free(scratch);
}

int64_t rows_alike(const Rows *rows, Selection selection) {
    if (!rows->is_ragged || rows->padding)
        return selection.count;
    const Tensor *first = shard_of(rows, selected_row(selection, 0))->columns;
    for (int64_t i = 1; i < selection.count; i++)
        for (size_t k = 0; k < rows->column_count; k++) {
            Shape shape = shard_of(rows, selected_row(selection, i))->columns[k].shape;
            shape.dims[0] = first[k].shape.dims[0];
            if (!shape_equal(&shape, &first[k].shape))
                return i;
        }
    return selection.count;
}

// ---- Batches and their order

void rows_gather(Arena *arena, const Rows *rows, Selection selection, Tensor *columns) {
    const Shard *shard = shard_of(rows, selected_row(selection, 0));
    int64_t length = rows->padding ? batch_length(rows, selection) : 0;
    for (size_t i = 0; i < rows->column_count; i++) {
        const Tensor *first = &shard->columns[i];
        unsigned axes = rows->padding ? rows->padding->axes[i] : 0;
        Tensor *result = &columns[i];
        *result = (Tensor){TENSOR_DENSE, rows->dtypes[i], first->shape};
        if (!rows->is_shared[i])
            result->shape.dims[0] = selection.count;
        for (int axis = 1; axis < first->shape.rank; axis++)
            if (axes >> axis & 1)
                result->shape.dims[axis] = length;
        dims_count(result->shape.dims, (size_t)result->shape.rank);
        result->data = arena_buffer(arena, tensor_size(result), 1);
        if (axes)
            gather_padded(rows, selection, i, result);
        else if (rows->is_shared[i])
            convert_elements(result->dtype, result->data, first->dtype, first->data,
                             tensor_count(first));
        else
            gather_column(rows, selection, i, result);
    }
}

Selection selection_share(Selection whole, int64_t part, int64_t parts, int64_t unit) {
    int64_t units = whole.count / unit, size = units / parts, longer = units % parts;
    return selection_part(whole, (part * size + MIN(part, longer)) * unit,
                          (size + (part < longer)) * unit);
}

// Fisher and Yates's shuffle, inside out.
void rows_shuffle(int64_t *indices, int64_t count, uint64_t key) {
    for (int64_t i = 0; i < count; i++) {
        double uniform = 0;
        stream_draw((Stream){key}, i, 1, &uniform);
        int64_t other = (int64_t)(uniform * (double)(i + 1));
        indices[i] = i;
        indices[i] = indices[other];
        indices[other] = i;
    }
}

typedef struct {
    int64_t length, place, row;
} Ranked;

static int longest_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length)
                                  : (a->place > b->place) - (a->place < b->place);
}

// As transformers' group_by_length does, it sorts the rows of up to 50 steps. It then shuffles
// those steps, or every epoch would end on short rows.
void rows_group(int64_t *indices, const Rows *rows, int64_t step_rows, uint64_t key) {
    enum { MOST_STEPS = 50, FEWEST_GROUPS = 4 };
    int64_t steps = MAX(MIN(rows->count / step_rows / FEWEST_GROUPS, MOST_STEPS), 1);
    int64_t size = MIN(steps * step_rows, rows->count), step_order[MOST_STEPS];
    Arena *scratch = scratch_arena();
    Ranked *ranked = NEW_ARRAY(scratch, Ranked, size);
    for (int64_t first = 0; first < rows->count; first += size) {
        int64_t *group = indices + first, count = MIN(size, rows->count - first);
        for (int64_t i = 0; i < count; i++)
            ranked[i] = (Ranked){rows->lengths[group[i]], i, group[i]};
        qsort(ranked, (size_t)count, sizeof *ranked, longest_first);
        int64_t whole = count / step_rows;
        rows_shuffle(step_order, whole, stream_of_seed(key + (uint64_t)first).key);
        for (int64_t i = 0; i < count; i++) {
            int64_t step = i / step_rows < whole ? step_order[i / step_rows] : whole;
            group[i] = ranked[step * step_rows + i % step_rows].row;
        }
    }
    arena_free(scratch);
}
