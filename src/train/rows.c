#include "train/rows.h"

#include "ops/random/generator.h"

static const Shard *shard_of(const Rows *rows, int64_t row) {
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

void rows_gather(Arena *arena, const Rows *rows, Selection selection, Tensor *columns) {
    for (size_t i = 0; i < rows->column_count; i++) {
        const Tensor *first = &rows->shards.items[0].columns[i];
        Tensor *result = &columns[i];
        *result = (Tensor){TENSOR_DENSE, rows->dtypes[i], first->shape};
        if (!rows->is_shared[i])
            result->shape.dims[0] = selection.count;
        result->data = arena_buffer(arena, tensor_size(result), 1);
        if (rows->is_shared[i])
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
