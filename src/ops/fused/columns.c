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
} Job;

INLINED void add_piece(const Job *job, double *totals, float *restrict sums, const float *x,
                       const float *y, int64_t rows) {
    int64_t columns = job->columns;
    const float *centers = job->lines.centers;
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

INLINED void map_piece(const Job *job, float *to, const float *x, const float *y, int64_t rows) {
    const ColumnLines lines = job->lines;
    int64_t columns = job->columns;
    for (int64_t at = 0; at < rows * columns; at += columns)
#pragma omp simd
        for (int64_t c = 0; c < columns; c++) {
            float line = (x[at + c] - lines.centers[c]) * lines.slopes[c] + lines.offsets[c];
            to[at + c] = y ? line + y[at + c] * lines.factors[c] : line;
        }
}

INLINED void run_piece(const Job *job, int64_t row, int64_t rows, const float *x, const float *y,
                       float *buffer) {
    if (!job->to) {
        add_piece(job, job->sums + row / job->block_rows * 2 * job->columns, buffer, x, y, rows);
        return;
    }
    float *to = floats_target(job->to, row * job->columns, buffer);
    map_piece(job, to, x, y, rows);
    floats_write(job->to, row * job->columns, rows * job->columns, to);
}

VECTORIZED static void run_blocks(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    int64_t size = MAX(job->piece_rows, 2) * job->columns;
    int64_t last = MIN(end * job->block_rows, job->rows);
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 3 * size);
    for (int64_t row = begin * job->block_rows; row < last; row += job->piece_rows) {
        int64_t rows = MIN(last - row, job->piece_rows);
        int64_t first = row * job->columns, count = rows * job->columns;
        const float *x = floats_read(job->x, first, count, buffers + size);
        if (job->y)
            run_piece(job, row, rows, x, floats_read(job->y, first, count, buffers + 2 * size),
                      buffers);
        else
            run_piece(job, row, rows, x, NULL, buffers);
    }
    arena_free(arena);
}

static void run_job(Job *job) {
    job->rows = tensor_count(job->x) / job->columns;
    job->piece_rows = MIN(MAX(PIECE_ELEMENTS / job->columns, 1), PIECE_ROWS);
    job->block_rows = (job->rows / job->piece_rows / MOST_BLOCKS + 1) * job->piece_rows;
    parallel_for((job->rows + job->block_rows - 1) / job->block_rows,
                 grain_for(job->block_rows * job->columns), run_blocks, job);
}

ColumnSums column_sums(Arena *arena, const Tensor *x, const Tensor *y, const float *centers,
                       int64_t columns) {
    double *sums = NEW_ARRAY(arena, double, 2 * columns * MOST_BLOCKS);
    run_job(&(Job){x, y, .lines.centers = (float *)centers, .columns = columns, .sums = sums});
    for (int64_t block = 1; block < MOST_BLOCKS; block++)
        for (int64_t c = 0; c < 2 * columns; c++)
            sums[c] += sums[block * 2 * columns + c];
    return (ColumnSums){sums, sums + columns};
}

void column_map(const Tensor *to, const Tensor *x, const Tensor *y, const ColumnLines *lines,
                int64_t columns) {
    run_job(&(Job){x, y, to, *lines, .columns = columns});
}
