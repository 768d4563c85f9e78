#include "ops/fused/columns.h"

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"

// A piece is so few rows that fp32 adds them accurately, and that they stay in the cache.
enum { PIECE_ROWS = 32, PIECE_ELEMENTS = 4096, MOST_BLOCKS = 32 };

typedef struct {
    const Tensor *x, *y, *to;
    ColumnLines lines;
    int64_t rows, columns, piece_rows, block_rows;
    double *sums; // [block, 2, columns]
} Pass;

INLINED void add_piece(const Pass *pass, double *totals, float *restrict sums, const float *x,
                       const float *y, int64_t rows) {
    int64_t columns = pass->columns;
    const float *centers = pass->lines.centers;
    memset(sums, 0, 2 * (size_t)columns * sizeof *sums);
    for (int64_t at = 0; at < rows * columns; at += columns)
#pragma omp simd
        for (int64_t c = 0; c < columns; c++) {
            float distance = x[at + c] - centers[c], term = y ? y[at + c] : distance;
            sums[c] += term;
            sums[columns + c] += term * distance;
        }
    for (int64_t c = 0; c < 2 * columns; c++)
        totals[c] += sums[c];
}

INLINED void map_piece(const Pass *pass, float *to, const float *x, const float *y, int64_t rows) {
    const ColumnLines lines = pass->lines;
    int64_t columns = pass->columns;
    for (int64_t at = 0; at < rows * columns; at += columns)
#pragma omp simd
        for (int64_t c = 0; c < columns; c++) {
            float line = (x[at + c] - lines.centers[c]) * lines.slopes[c] + lines.offsets[c];
            to[at + c] = y ? line + y[at + c] * lines.factors[c] : line;
        }
}

INLINED void run_piece(const Pass *pass, int64_t row, int64_t rows, const float *x, const float *y,
                       float *buffer) {
    if (!pass->to) {
        add_piece(pass, pass->sums + row / pass->block_rows * 2 * pass->columns, buffer, x, y,
                  rows);
        return;
    }
    float *to = floats_target(pass->to, row * pass->columns, buffer);
    map_piece(pass, to, x, y, rows);
    floats_write(pass->to, row * pass->columns, rows * pass->columns, to);
}

VECTORIZED static void run_blocks(void *context, int64_t begin, int64_t end) {
    const Pass *pass = context;
    int64_t size = MAX(pass->piece_rows, 2) * pass->columns;
    int64_t last = MIN(end * pass->block_rows, pass->rows);
    Arena *arena = scratch_arena();
    float *inputs = floats_new(arena, 2 * size), *results = floats_new(arena, size);
    for (int64_t row = begin * pass->block_rows; row < last; row += pass->piece_rows) {
        int64_t rows = MIN(last - row, pass->piece_rows);
        int64_t first = row * pass->columns, count = rows * pass->columns;
        const float *x = floats_read(pass->x, first, count, inputs);
        if (pass->y)
            run_piece(pass, row, rows, x, floats_read(pass->y, first, count, inputs + size),
                      results);
        else
            run_piece(pass, row, rows, x, NULL, results);
    }
    arena_free(arena);
}

static void run_pass(Pass *pass) {
    pass->rows = tensor_count(pass->x) / pass->columns;
    pass->piece_rows = MIN(MAX(PIECE_ELEMENTS / pass->columns, 1), PIECE_ROWS);
    pass->block_rows = (pass->rows / pass->piece_rows / MOST_BLOCKS + 1) * pass->piece_rows;
    parallel_for((pass->rows + pass->block_rows - 1) / pass->block_rows,
                 grain_for(pass->block_rows * pass->columns), run_blocks, pass);
}

ColumnSums column_sums(Arena *arena, const Tensor *x, const Tensor *y, const float *centers,
                       int64_t columns) {
    double *sums = NEW_ARRAY(arena, double, 2 * columns * MOST_BLOCKS);
    run_pass(&(Pass){x, y, .lines.centers = (float *)centers, .columns = columns, .sums = sums});
    for (int64_t block = 1; block < MOST_BLOCKS; block++)
        for (int64_t c = 0; c < 2 * columns; c++)
            sums[c] += sums[block * 2 * columns + c];
    return (ColumnSums){sums, sums + columns};
}

void column_map(const Tensor *to, const Tensor *x, const Tensor *y, const ColumnLines *lines,
                int64_t columns) {
    run_pass(&(Pass){x, y, to, *lines, .columns = columns});
}
