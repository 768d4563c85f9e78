// The result is made a row at a time. An operand that is contiguous over the row and of the right
// type is read where it lies; any other is laid out in a buffer that stays in the first cache.
#include "ops/elementwise/map.h"

#include "base/parallel.h"

enum { LONG_RUN = 128 }; // worth a row of its own

typedef union {
    double reals[ROW_LENGTH];
    float floats[ROW_LENGTH];
    uint64_t integers[ROW_LENGTH];
} RowBuffer;

// How the result's positions lead to an operand's elements, innermost axis first. Neighbouring
// axes are merged, so they take turns at being broadcast (stride 0) and not.
typedef struct {
    int rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK];
} Layout;

static Layout layout_of(const Shape *shape, const Shape *result) {
    int64_t strides[MAX_RANK];
    shape_strides_as(shape, result, strides);
    Layout layout = {.dims = {1}, .strides = {1}};
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        if (result->dims[axis] == 1)
            continue;
        if (layout.rank > 0 && (layout.strides[layout.rank - 1] == 0) == (strides[axis] == 0)) {
            layout.dims[layout.rank - 1] *= result->dims[axis];
        } else {
            layout.dims[layout.rank] = result->dims[axis];
            layout.strides[layout.rank++] = strides[axis];
        }
    }
    layout.rank = MAX(layout.rank, 1);
    return layout;
}

static inline bool repeats_short_vector(const Layout *layout) {
    return layout->rank > 1 && layout->strides[0] != 0 && layout->dims[0] <= ROW_LENGTH / 2 &&
           layout->dims[0] * layout->dims[1] / ROW_LENGTH >= 4;
}

// One thread's place in an operand.
typedef struct {
    const Tensor *tensor;
    size_t element_size;
    DType wanted;
    Layout layout;
    int64_t index[MAX_RANK], offset;
    int64_t held_offset, held_count; // what `buffer` can serve again
    void *buffer;
} Reader;

static void reader_open(Reader *reader, const Tensor *tensor, DType wanted, const Shape *result,
                        int64_t position) {
    reader->tensor = tensor;
    reader->element_size = dtype_size(tensor->dtype);
    reader->wanted = wanted;
    reader->layout = layout_of(&tensor->shape, result);
    reader->offset = reader->held_offset = reader->held_count = 0;
    memset(reader->index, 0, sizeof reader->index);
    for (int axis = 0; axis < reader->layout.rank; axis++) {
        reader->index[axis] = position % reader->layout.dims[axis];
        reader->offset += reader->index[axis] * reader->layout.strides[axis];
        position /= reader->layout.dims[axis];
    }
}

// The positions that are left along the innermost axis.
static inline int64_t run_left(const Reader *reader) {
    return reader->layout.dims[0] - reader->index[0];
}

// The same for the two innermost axes.
static inline int64_t repeats_left(const Reader *reader) {
    return (reader->layout.dims[1] - reader->index[1]) * reader->layout.dims[0] - reader->index[0];
}

static inline const void *current_element(const Reader *reader) {
    return (const char *)reader->tensor->data + (size_t)reader->offset * reader->element_size;
}

// Moves on by at most run_left().
static inline void advance(Reader *reader, int64_t count) {
    const Layout *layout = &reader->layout;
    for (int axis = 0; axis < layout->rank; axis++, count = 1) {
        reader->index[axis] += count;
        reader->offset += count * layout->strides[axis];
        if (reader->index[axis] < layout->dims[axis])
            return;
        reader->index[axis] = 0;
        reader->offset -= layout->dims[axis] * layout->strides[axis];
    }
}

static inline __attribute__((always_inline)) void repeat(char *to, const void *element, size_t size,
                                                         int64_t count) {
    uint64_t bits = 0;
    memcpy(&bits, element, size);
    for (int64_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, &bits, size);
}

// Copies the next elements as they are, run by run.
VECTORIZED static void gather(Reader *reader, char *to, int64_t count) {
    size_t size = reader->element_size;
    while (count > 0) {
        int64_t length = MIN(count, run_left(reader));
        const void *from = current_element(reader);
        if (reader->layout.strides[0] != 0)
            memcpy(to, from, (size_t)length * size);
        else if (size == 4)
            repeat(to, from, 4, length);
        else if (size == 8)
            repeat(to, from, 8, length);
        else if (size == 2)
            repeat(to, from, 2, length);
        else
            repeat(to, from, 1, length);
        advance(reader, length);
        to += (size_t)length * size;
        count -= length;
    }
}

// The next `count` elements, contiguous and of the wanted type.
static const void *read_row(Reader *reader, int64_t count, RowBuffer *spare) {
    const Layout *layout = &reader->layout;
    DType dtype = reader->tensor->dtype;
    bool in_one_run = count <= run_left(reader), is_broadcast = layout->strides[0] == 0;
    if (in_one_run && !is_broadcast) {
        const void *elements = current_element(reader);
        advance(reader, count);
        if (dtype == reader->wanted)
            return elements;
        convert_elements(reader->wanted, reader->buffer, dtype, elements, count);
        reader->held_count = 0;
        return reader->buffer;
    }
    // The first element settles the row if it is repeated, or if it is in a repeated vector.
    bool may_recur = is_broadcast ? in_one_run : count <= repeats_left(reader);
    if (may_recur && reader->offset == reader->held_offset && count <= reader->held_count) {
        for (int64_t length; count > 0; count -= length)
            advance(reader, length = MIN(count, run_left(reader)));
        return reader->buffer;
    }
    reader->held_offset = reader->offset;
    reader->held_count = may_recur ? count : 0;
    gather(reader, (char *)(dtype == reader->wanted ? reader->buffer : spare), count);
    if (dtype != reader->wanted)
        convert_elements(reader->wanted, reader->buffer, dtype, spare, count);
    return reader->buffer;
}

typedef struct {
    const Tensor *out;
    const Mapping *mapping;
} Pass;

// Whole periods of a short vector that repeats, so that it is laid out once.
static int64_t row_length(const Reader *readers, int count) {
    for (int k = 0; k < count; k++)
        if (repeats_short_vector(&readers[k].layout))
            return ROW_LENGTH - ROW_LENGTH % readers[k].layout.dims[0];
    return ROW_LENGTH;
}

static void map_range(void *context, int64_t begin, int64_t end) {
    const Pass *pass = context;
    const Mapping *mapping = pass->mapping;
    const Tensor *out = pass->out;
    Reader readers[MAX_OPERANDS];
    _Alignas(BUFFER_ALIGNMENT) RowBuffer buffers[MAX_OPERANDS / 2], spare;
    int operands = 0;
    for (char *unused = (char *)buffers; operands < MAX_OPERANDS && mapping->in[operands];
         operands++) {
        reader_open(&readers[operands], mapping->in[operands], mapping->takes[operands],
                    &out->shape, begin);
        readers[operands].buffer = unused;
        unused += ROW_LENGTH * dtype_size(mapping->takes[operands]);
    }

    int64_t length = row_length(readers, operands);
    size_t size = dtype_size(out->dtype);
    Row row = {.alpha = mapping->alpha, .beta = mapping->beta, .context = mapping->context};
    for (; begin < end; begin += row.count) {
        row.count = MIN(end - begin, length);
        for (int k = 0; k < operands; k++)
            if (readers[k].layout.dims[0] >= LONG_RUN && !repeats_short_vector(&readers[k].layout))
                row.count = MIN(row.count, run_left(&readers[k]));
        for (int k = 0; k < operands; k++)
            row.in[k] = read_row(&readers[k], row.count, &spare);
        void *results = (char *)out->data + (size_t)begin * size;
        row.out = mapping->gives == out->dtype ? results : &spare;
        mapping->function(&row);
        if (row.out != results)
            convert_elements(out->dtype, results, mapping->gives, &spare, row.count);
    }
}

void map_elements(const Tensor *out, const Mapping *mapping) {
    Pass pass = {out, mapping};
    parallel_for(tensor_count(out), grain_for(1 + mapping->cost), map_range, &pass);
}
