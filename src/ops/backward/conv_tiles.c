#include "ops/backward/conv_tiles.h"

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/product/strip.h"

// ---- Widening and transposing in one pass

typedef struct {
    const Tensor *tensor;
    int64_t first, channels, plane; // from that sample on
    float *tile;
    const float *bias; // to add on the way out; may be null
} Turn;

enum { TURN_ELEMENTS = 4096, TURN_CHANNELS = 64 };

// A task is a block of one sample's channels.
static int64_t blocks_of(const Turn *turn) {
    return (turn->channels + TURN_CHANNELS - 1) / TURN_CHANNELS;
}

static void turn_in(void *context, int64_t begin, int64_t end) {
    const Turn *turn = context;
    BlockCopy *copy = best_strip_kernel()->copy;
    int64_t channels = turn->channels, plane = turn->plane, step = TURN_ELEMENTS / TURN_CHANNELS;
    for (int64_t task = begin; task < end; task++) {
        int64_t sample = task / blocks_of(turn), c = task % blocks_of(turn) * TURN_CHANNELS;
        Matrix from = matrix_by_columns(
            floats_address(turn->tensor, ((turn->first + sample) * channels + c) * plane), plane);
        from.dtype = turn->tensor->dtype;
        for (int64_t at = 0; at < plane; at += step)
            copy(turn->tile + (sample * plane + at) * channels + c, channels,
                 matrix_from(from, at, 0), MIN(plane - at, step), MIN(channels - c, TURN_CHANNELS));
    }
}

// Takes some channels from `c` on at some elements from `at` on. They are whole planes, or few.
VECTORIZED static void turn_block_out(const Turn *turn, int64_t sample, int64_t c, int64_t rows,
                                      int64_t at, int64_t columns) {
    float buffer[TURN_ELEMENTS];
    const float *from = turn->tile + (sample * turn->plane + at) * turn->channels + c;
    best_strip_kernel()->copy(buffer, columns, matrix_by_columns(from, turn->channels), rows,
                              columns);
    for (int64_t i = 0; turn->bias && i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            buffer[i * columns + j] += turn->bias[c + i];
    int64_t first = ((turn->first + sample) * turn->channels + c) * turn->plane + at;
    int64_t runs = columns == turn->plane ? 1 : rows, run = rows * columns / runs;
    for (int64_t i = 0; i < runs; i++)
        floats_write(turn->tensor, first + i * turn->plane, run, buffer + i * run);
}

static void turn_out(void *context, int64_t begin, int64_t end) {
    enum { FEWEST_ROWS = 16 };
    const Turn *turn = context;
    int64_t columns = MIN(turn->plane, TURN_ELEMENTS / FEWEST_ROWS);
    int64_t rows = TURN_ELEMENTS / columns / FEWEST_ROWS * FEWEST_ROWS;
    for (int64_t task = begin; task < end; task++) {
        int64_t sample = task / blocks_of(turn), first = task % blocks_of(turn) * TURN_CHANNELS;
        int64_t last = MIN(first + TURN_CHANNELS, turn->channels);
        for (int64_t at = 0; at < turn->plane; at += columns)
            for (int64_t c = first; c < last; c += rows)
                turn_block_out(turn, sample, c, MIN(last - c, rows), at,
                               MIN(turn->plane - at, columns));
    }
}

static void turn_tile(Turn turn, int64_t samples, ParallelBody *body) {
    parallel_for(samples * blocks_of(&turn),
                 grain_for(MIN(turn.channels, TURN_CHANNELS) * turn.plane), body, &turn);
}

void conv_tile_load(const ConvTile *tile, const Tensor *tensor, int64_t first) {
    turn_tile((Turn){tensor, first, tile->channels, tile->plane, tile->data}, tile->samples,
              turn_in);
}

void conv_tile_store(const ConvTile *tile, const Tensor *tensor, int64_t first, const float *bias) {
    turn_tile((Turn){tensor, first, tile->channels, tile->plane, tile->data, bias}, tile->samples,
              turn_out);
}

// ---- The weights' gradient

typedef struct {
    float *sums;
    bool accumulates;
    ConvTile x, dy;
    WindowTable table;
} Correlation;

// A product for each tap, of only the rows that the tap meets. In a tiny image that leaves out
// most.
static void correlate_outputs(void *context, int64_t begin, int64_t end) {
    const Correlation *job = context;
    const WindowTable *table = &job->table;
    int64_t inputs = job->x.channels, outputs = job->dy.channels;
    int64_t places = job->dy.samples * table->positions;
    Arena *arena = scratch_arena();
    float *x = floats_new(arena, places * inputs), *dy = floats_new(arena, places * outputs);
    for (int64_t tap = begin / outputs; tap * outputs < end; tap++) {
        int64_t first = MAX(begin - tap * outputs, 0), rows = 0;
        int64_t width = MIN(end - tap * outputs, outputs) - first;
        for (int64_t at = 0; at < places; at++) {
            int64_t element = table->entries[tap * table->positions + at % table->positions];
            if (element < 0)
                continue;
            element += at / table->positions * table->elements;
            memcpy(x + rows * inputs, job->x.data + element * inputs, (size_t)inputs * sizeof *x);
            memcpy(dy + rows++ * width, job->dy.data + at * outputs + first,
                   (size_t)width * sizeof *dy);
        }
        matrix_multiply(&(Product){
            DTYPE_F32, width, inputs, rows, matrix_by_columns(dy, width), matrix_by_rows(x, inputs),
            job->sums + (tap * outputs + first) * inputs, inputs, job->accumulates});
    }
    arena_free(arena);
}

enum { CHANNEL_GROUP = 16, RUN_POSITIONS = 128 };

// One tap's sums for a group of channels, over a run of one sample's positions.
static inline __attribute__((always_inline)) void correlate_run(const Correlation *job, int64_t tap,
                                                                int64_t sample, WindowRange run,
                                                                int64_t c, int64_t width) {
    int64_t channels = job->x.channels;
    const int64_t *elements = job->table.entries + tap * job->table.positions;
    const float *x = job->x.data + sample * job->x.plane * channels + c;
    const float *dy = job->dy.data + sample * job->dy.plane * channels + c;
    float sums[CHANNEL_GROUP] = {0};
    for (int64_t at = run.begin; at < run.end; at++) {
        if (elements[at] < 0)
            continue;
#pragma omp simd
        for (int64_t j = 0; j < width; j++)
            sums[j] += x[elements[at] * channels + j] * dy[at * channels + j];
    }
    for (int64_t j = 0; j < width; j++)
        job->sums[tap * channels + c + j] += sums[j];
}

VECTORIZED static void correlate_channels(void *context, int64_t begin, int64_t end) {
    const Correlation *job = context;
    int64_t last = MIN(end * CHANNEL_GROUP, job->x.channels), positions = job->table.positions;
    for (int64_t sample = 0; sample < job->x.samples; sample++)
        for (int64_t at = 0; at < positions; at += RUN_POSITIONS) {
            WindowRange run = {at, MIN(at + RUN_POSITIONS, positions)};
            for (int64_t c = begin * CHANNEL_GROUP; c < last; c += CHANNEL_GROUP)
                for (int64_t tap = 0; tap < job->table.taps; tap++)
                    if (last - c >= CHANNEL_GROUP)
                        correlate_run(job, tap, sample, run, c, CHANNEL_GROUP);
                    else
                        correlate_run(job, tap, sample, run, c, last - c);
        }
}

void correlate_by_taps(float *sums, bool accumulates, const ConvTile *tiles,
                       const WindowTable *table, bool is_depthwise) {
    Correlation job = {sums, accumulates, tiles[CONV_IMAGES], tiles[CONV_POSITIONS], *table};
    if (!is_depthwise) {
        parallel_for(table->taps * job.dy.channels, 1, correlate_outputs, &job);
        return;
    }
    if (!accumulates)
        memset(sums, 0, (size_t)(table->taps * job.x.channels) * sizeof *sums);
    parallel_for((job.x.channels + CHANNEL_GROUP - 1) / CHANNEL_GROUP, 1, correlate_channels, &job);
}
