#include "runtime/optim/rows.h"

#include "base/parallel.h"
#include "ops/random/generator.h"

static const Shard *shard_of(const Rows *rows, int64_t row) {
    size_t low = 0, high = rows->shards.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(rows->shards.items[middle].first <= row ? &low : &high) = middle;
    }
    return &rows->shards.items[low];
}

typedef struct {
    const Rows *rows;
    Selection selection;
    size_t column;
    const Tensor *result;
    int64_t width; // of a row, in elements
} Gathering;

static void gather_range(void *context, int64_t begin, int64_t end) {
    const Gathering *job = context;
    const Tensor *to = job->result;
    for (int64_t i = begin; i < end; i++) {
        int64_t place = job->selection.first + i;
        int64_t row = job->selection.indices ? job->selection.indices[place] : place;
        const Shard *shard = shard_of(job->rows, row);
        const Tensor *from = &shard->columns[job->column];
        size_t offset = (size_t)((row - shard->first) * job->width) * dtype_size(from->dtype);
        convert_elements(to->dtype,
                         (char *)to->data + (size_t)(i * job->width) * dtype_size(to->dtype),
                         from->dtype, (const char *)from->data + offset, job->width);
    }
}

// Much data leaves resident memory after each batch. For little, the page faults are not worth it.
static void evict_if_large(const Rows *rows, size_t column, int64_t width) {
    enum { LARGE = 256 << 20 };
    if ((double)rows->count * (double)width * (double)dtype_size(rows->dtypes[column]) < LARGE)
        return;
    for (size_t i = 0; i < rows->shards.count; i++) {
        const Shard *shard = &rows->shards.items[i];
        const Tensor *tensor = &shard->columns[column];
        input_file_evict(shard->files[column], tensor->data, tensor_size(tensor));
    }
}

void rows_gather(Arena *arena, const Rows *rows, Selection selection, Tensor *columns) {
    for (size_t i = 0; i < rows->column_count; i++) {
        const Tensor *stored = &rows->shards.items[0].columns[i];
        Tensor *result = &columns[i];
        *result = (Tensor){TENSOR_DENSE, rows->dtypes[i], stored->shape};
        if (stored->shape.rank > 0)
            result->shape.dims[0] = selection.count;
        result->data = arena_buffer(arena, tensor_size(result), 1);
        if (stored->shape.rank == 0) {
            convert_elements(result->dtype, result->data, stored->dtype, stored->data, 1);
            continue;
        }
        int64_t width = shape_span(&stored->shape, 1, stored->shape.rank);
        parallel_for(selection.count, grain_for(width / 4), gather_range,
                     &(Gathering){rows, selection, i, result, width});
        evict_if_large(rows, i, width);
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
