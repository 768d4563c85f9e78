// A copy is cut into tiles of two axes: its innermost, the columns, and one other, the rows. In
// this file strides count bytes.
#include "ops/movement/strided.h"

#include "base/parallel.h"
#include "base/vectorize.h"

enum {
    WIDEST_ELEMENT = 8,
    BLOCK = 8,               // the side of a square that is transposed in registers
    TRANSPOSED_COLUMNS = 64, // so few source rows at a time that their cache lines last
    TILE_BYTES = 16384,
    BYTES_PER_OPERATION = 4, // for the grain
};

typedef struct {
    int64_t size;
    char *to;
    const char *from;
    StridedAxis rows, columns;
    int64_t tile_rows, tile_columns;
    // From tile to tile: the other axes, then down the rows, then along the columns.
    StridedAxis steps[MAX_STRIDED_AXES + 2];
    int rank;
} Tiling;

SIZED void copy_row(int64_t size, char *restrict to, const char *restrict from, StridedAxis row) {
    if (row.to_stride == size && row.from_stride == 0) {
        for (int64_t i = 0; i < row.count; i++)
            memcpy(to + i * size, from, (size_t)size);
    } else {
        for (int64_t i = 0; i < row.count; i++)
            memcpy(to + i * row.to_stride, from + i * row.from_stride, (size_t)size);
    }
}

// Inlined, it would save dozens of registers around each call, and those stores wait for the
// misses.
__attribute__((noinline)) static void copy_runs(char *to, const char *from, int64_t count,
                                                int64_t to_stride, int64_t from_stride,
                                                int64_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)bytes);
}

SIZED void copy_rows(int64_t size, char *to, const char *from, StridedAxis rows,
                     StridedAxis columns) {
    // Rows of a few elements would spend their time starting and ending.
    bool by_column = columns.count < BLOCK && columns.count < rows.count;
    StridedAxis outer = by_column ? columns : rows, inner = by_column ? rows : columns;
    if (inner.to_stride == size && inner.from_stride == size) {
        copy_runs(to, from, outer.count, outer.to_stride, outer.from_stride, inner.count * size);
        return;
    }
    for (int64_t i = 0; i < outer.count; i++)
        copy_row(size, to + i * outer.to_stride, from + i * outer.from_stride, inner);
}

// The compiler turns the interleaving of BLOCK contiguous streams into vector shuffles.
SIZED void transpose_strip(int64_t size, char *to, int64_t to_stride, const char *from,
                           int64_t from_stride, int64_t rows) {
    enum { STRIP_ROWS = 64 };
    char strip[STRIP_ROWS * BLOCK * WIDEST_ELEMENT];
    for (int64_t first = 0; first < rows; first += STRIP_ROWS) {
        int64_t count = MIN(rows - first, STRIP_ROWS);
        for (int64_t row = 0; row < count; row++)
            for (int64_t column = 0; column < BLOCK; column++)
                memcpy(strip + (row * BLOCK + column) * size,
                       from + column * from_stride + (first + row) * size, (size_t)size);
        for (int64_t row = 0; row < count; row++)
            memcpy(to + (first + row) * to_stride, strip + row * BLOCK * size,
                   (size_t)(BLOCK * size));
    }
}

static bool transposes(int64_t size, StridedAxis rows, StridedAxis columns) {
    return size <= WIDEST_ELEMENT && rows.from_stride == size && columns.to_stride == size &&
           columns.from_stride != size && columns.from_stride != 0;
}

SIZED void copy_tile(int64_t size, char *to, const char *from, StridedAxis rows,
                     StridedAxis columns) {
    int64_t done = 0;
    if (transposes(size, rows, columns) && rows.count >= BLOCK)
        for (; done + BLOCK <= columns.count; done += BLOCK)
            transpose_strip(size, to + done * size, rows.to_stride,
                            from + done * columns.from_stride, columns.from_stride, rows.count);
    columns.count -= done;
    if (columns.count > 0)
        copy_rows(size, to + done * size, from + done * columns.from_stride, rows, columns);
}

VECTORIZED static void copy_tiles(void *context, int64_t begin, int64_t end) {
    const Tiling *tiling = context;
    const StridedAxis *steps = tiling->steps;
    int last = tiling->rank - 1;
    int64_t at[COUNT_OF(tiling->steps)] = {0};
    for (int64_t axis = last, rest = begin; rest > 0; rest /= steps[axis--].count)
        at[axis] = rest % steps[axis].count;

    for (int64_t tile = begin; tile < end; tile++) {
        int64_t to = 0, from = 0;
        for (int axis = 0; axis <= last; axis++) {
            to += at[axis] * steps[axis].to_stride;
            from += at[axis] * steps[axis].from_stride;
        }
        StridedAxis rows = tiling->rows, columns = tiling->columns;
        rows.count = MIN(tiling->tile_rows, rows.count - at[last - 1] * tiling->tile_rows);
        columns.count = MIN(tiling->tile_columns, columns.count - at[last] * tiling->tile_columns);
        CALL_SIZED(copy_tile, tiling->size, tiling->to + to, tiling->from + from, rows, columns);
        for (int axis = last; axis >= 0 && ++at[axis] == steps[axis].count; axis--)
            at[axis] = 0;
    }
}

// Drops axes of one element, and merges those that continue each other on both sides.
static void add_merged(Tiling *tiling, StridedAxis axis) {
    if (axis.count == 1)
        return;
    axis.to_stride *= tiling->size;
    axis.from_stride *= tiling->size;
    const StridedAxis *outer = tiling->rank ? &tiling->steps[tiling->rank - 1] : NULL;
    if (outer && outer->to_stride == axis.count * axis.to_stride &&
        outer->from_stride == axis.count * axis.from_stride) {
        axis.count *= outer->count;
        tiling->rank--;
    }
    tiling->steps[tiling->rank++] = axis;
}

// With no axis left, returns one of a single element.
static StridedAxis remove_axis(Tiling *tiling, int axis) {
    if (tiling->rank == 0)
        return (StridedAxis){1, tiling->size, tiling->size};
    StridedAxis removed = tiling->steps[axis];
    tiling->rank--;
    memmove(&tiling->steps[axis], &tiling->steps[axis + 1],
            (size_t)(tiling->rank - axis) * sizeof removed);
    return removed;
}

static void choose_columns(Tiling *tiling) {
    StridedAxis columns = remove_axis(tiling, tiling->rank - 1);
    int64_t run = columns.count * tiling->size;
    bool is_contiguous = columns.to_stride == tiling->size && columns.from_stride == tiling->size;
    if (is_contiguous && (run == 2 || run == 4 || run == 8)) {
        tiling->size = run;
        columns = remove_axis(tiling, tiling->rank - 1);
    }
    tiling->columns = columns;
}

static void choose_rows(Tiling *tiling) {
    int chosen = tiling->rank - 1;
    for (int axis = 0; axis < tiling->rank; axis++)
        if (transposes(tiling->size, tiling->steps[axis], tiling->columns))
            chosen = axis;
    tiling->rows = remove_axis(tiling, chosen);
}

static void add_tile_step(Tiling *tiling, StridedAxis axis, int64_t extent) {
    tiling->steps[tiling->rank++] = (StridedAxis){
        (axis.count + extent - 1) / extent, axis.to_stride * extent, axis.from_stride * extent};
}

void strided_copy(size_t size, void *to, const void *from, const StridedAxis *axes, int rank) {
    Tiling tiling = {.size = (int64_t)size, .to = to, .from = from};
    for (int axis = 0; axis < rank; axis++) {
        if (axes[axis].count == 0)
            return;
        add_merged(&tiling, axes[axis]);
    }
    choose_columns(&tiling);
    choose_rows(&tiling);

    int64_t elements = MAX(TILE_BYTES / tiling.size, 1);
    bool is_transposed = transposes(tiling.size, tiling.rows, tiling.columns);
    tiling.tile_columns = MIN(tiling.columns.count, is_transposed ? TRANSPOSED_COLUMNS : elements);
    tiling.tile_rows = MIN(tiling.rows.count, MAX(elements / tiling.tile_columns, 1));
    add_tile_step(&tiling, tiling.rows, tiling.tile_rows);
    add_tile_step(&tiling, tiling.columns, tiling.tile_columns);

    int64_t tiles = 1, tile_bytes = tiling.tile_rows * tiling.tile_columns * tiling.size;
    for (int axis = 0; axis < tiling.rank; axis++)
        tiles *= tiling.steps[axis].count;
    parallel_for(tiles, grain_for(tile_bytes / BYTES_PER_OPERATION), copy_tiles, &tiling);
}

void strided_read(size_t size, void *to, const Shape *shape, const void *from,
                  const int64_t *from_strides) {
    int64_t to_strides[MAX_RANK];
    shape_strides(shape, to_strides);
    StridedAxis axes[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        axes[axis] = (StridedAxis){shape->dims[axis], to_strides[axis], from_strides[axis]};
    strided_copy(size, to, from, axes, shape->rank);
}

void transpose_elements(size_t size, void *to, const void *from, const Shape *from_shape,
                        const int *order) {
    int64_t dense[MAX_RANK], strides[MAX_RANK];
    shape_strides(from_shape, dense);
    Shape shape = {.rank = from_shape->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = from_shape->dims[order[axis]];
        strides[axis] = dense[order[axis]];
    }
    strided_read(size, to, &shape, from, strides);
}

void copy_elements(size_t size, void *to, const void *from, int64_t count) {
    strided_copy(size, to, from, &(StridedAxis){count, 1, 1}, 1);
}

void fill_elements(size_t size, void *to, const void *element, int64_t count) {
    strided_copy(size, to, element, &(StridedAxis){count, 1, 0}, 1);
}
