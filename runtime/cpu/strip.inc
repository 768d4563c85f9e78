// The functions of a StripKernel, for a file that has defined:
//
//     TARGET                           the attribute that enables its instructions
//     Vector, LANES                    a vector of floats
//     TILE_ROWS, TILE_VECTORS          the sums that fit in its registers
//     splat, multiply_add, load_fp16, load_bf16
//     at_least, at_most                which keep a NaN in their first argument

#include "base/sanitizer.h"
#include "ir/quantized.h"

// With a check at every load, the unrolled code would take minutes to compile.
#ifdef __SANITIZE_ADDRESS__
#define PART TARGET static inline
#define UNROLLED
#else
#define PART TARGET INLINED
#define UNROLLED _Pragma("GCC unroll 8")
#endif

enum { PANEL_WIDTH = TILE_VECTORS * LANES };
_Static_assert((int)PANEL_WIDTH <= WIDEST_PANEL && TILE_ROWS <= 8, "the tile is too large");

typedef Vector Sums[TILE_ROWS][TILE_VECTORS];

#define FOR_TILE(rows, vectors)                                                                    \
    UNROLLED for (int64_t i = 0; i < (rows); i++) UNROLLED for (int64_t j = 0; j < (vectors); j++)
#define FOR_SUMS(rows) FOR_TILE(rows, TILE_VECTORS)

PART Vector load(const float *from) {
    Vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

PART void store(float *to, Vector vector) {
    memcpy(to, &vector, sizeof vector);
}

PART Vector load_panel(const void *panel, DType type, int64_t at) {
    if (type == DTYPE_F32)
        return load((const float *)panel + at);
    const uint16_t *halves = (const uint16_t *)panel + at;
    return type == DTYPE_F16 ? load_fp16(halves) : load_bf16(halves);
}

// Calls `function` for the tile from row `first` on, and gives its height, which the function gets
// as a constant. Each height is code of its own, so there are only these few.
#define RUN_TILE(function, work, first, end)                                                       \
    ((end) - (first) >= TILE_ROWS ? (function(work, first, TILE_ROWS), TILE_ROWS)                  \
                                  : RUN_SHORT_TILE(function, work, first, end))
#define RUN_SHORT_TILE(function, work, first, end)                                                 \
    ((end) - (first) >= 4   ? (function(work, first, 4), 4)                                        \
     : (end) - (first) >= 2 ? (function(work, first, 2), 2)                                        \
                            : (function(work, first, 1), 1))

// Asks for the next `share` of the lines, and takes them off.
PART void fetch_some(CacheLines *lines, int64_t share) {
    CacheLines left = *lines;
    for (; share > 0 && left.count > 0; share--, left.count--, left.first += left.step) {
        __builtin_prefetch(left.first, 0, 2);
        for (int64_t rest = left.extent - 1; rest > 0; rest -= CACHE_LINE)
            __builtin_prefetch(left.first + rest, 0, 2);
    }
    *lines = left;
}

// ---- Matrix products

// Adds step `k` of the depth to the sums from row `first` on.
PART void add_step(Sums sums, int first, int rows, const Strip *strip, DType type, const float *a,
                   int64_t k) {
    Vector b[TILE_VECTORS];
    UNROLLED for (int j = 0; j < TILE_VECTORS; j++) b[j] =
        load_panel(strip->panel, type, k * PANEL_WIDTH + (int64_t)j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
        Vector factor = splat(a[i * strip->a_stride + k]);
        UNROLLED for (int j = 0; j < TILE_VECTORS; j++) sums[first + i][j] =
            multiply_add(factor, b[j], sums[first + i][j]);
    }
}

// Few rows take parts of the depth side by side. Each sum must wait for its last addition, and
// memory, which bounds them, serves several places faster than one. In a cache the parts alternate.
PART void add_few_rows(Sums sums, int rows, const Strip *strip, DType type, const float *a) {
    enum { MOST_PARTS = 4 };
    const int parts = MIN(TILE_ROWS / rows, MOST_PARTS);
    const int64_t step = PANEL_WIDTH * (type == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t));
    const char *next = strip->next_panel ? strip->next_panel : strip->panel;
    int64_t length = strip->depth / parts;
    if (strip->is_cached)
        for (int64_t k = 0; k < parts * length; k += parts)
            UNROLLED for (int part = 0; part < parts; part++)
                add_step(sums, part * rows, rows, strip, type, a, k + part);
    else
        for (int64_t k = 0; k < length; k++)
            UNROLLED for (int part = 0; part < parts; part++) {
                __builtin_prefetch(next + (part * length + k) * step, 0, 2);
                add_step(sums, part * rows, rows, strip, type, a, part * length + k);
            }
    for (int64_t k = parts * length; k < strip->depth; k++)
        add_step(sums, 0, rows, strip, type, a, k);
    UNROLLED for (int64_t part = 1; part < parts; part++) FOR_SUMS(rows) sums[i][j] +=
        sums[part * rows + i][j];
}

PART void add_terms(Sums sums, int rows, const Strip *strip, DType type, const float *a) {
    if (2 * rows <= TILE_ROWS) {
        add_few_rows(sums, rows, strip, type, a);
        return;
    }
#pragma GCC unroll 4
    for (int64_t k = 0; k < strip->depth; k++)
        add_step(sums, 0, rows, strip, type, a, k);
}

PART void add_pieces(Sums sums, int rows, const Strip *strip, const float *a) {
    for (int64_t piece = 0, k = 0; piece < strip->pieces;
         piece++, a += strip->piece_step - strip->depth)
#pragma GCC unroll 4
        for (int64_t end = k + strip->depth; k < end; k++)
            add_step(sums, 0, rows, strip, DTYPE_F32, a, k);
}

PART void store_tile(Vector (*sums)[TILE_VECTORS], int rows, int vectors, const Strip *strip,
                     int64_t row) {
    int64_t stride = strip->c_stride;
    float *c = strip->c + row * stride;
    const Finish *finish = strip->finish;
    if (strip->accumulate)
        FOR_TILE(rows, vectors) sums[i][j] += load(c + i * stride + j * LANES);
    if (finish && finish->scale)
        FOR_TILE(rows, vectors) sums[i][j] *= load(finish->scale + j * LANES);
    if (finish && finish->bias)
        FOR_TILE(rows, vectors) sums[i][j] += load(finish->bias + j * LANES);
    if (finish && finish->residual)
        FOR_TILE(rows, vectors)
    sums[i][j] += load(finish->residual + (row + i) * stride + j * LANES);
    if (finish)
        FOR_TILE(rows, vectors)
    sums[i][j] = at_most(at_least(sums[i][j], splat(finish->low)), splat(finish->high));
    FOR_TILE(rows, vectors) store(c + i * stride + j * LANES, sums[i][j]);
}

PART void store_sums(Vector (*sums)[TILE_VECTORS], int rows, const Strip *strip, int64_t row) {
    store_tile(sums, rows, TILE_VECTORS, strip, row);
}

// The sums that it does not store are never computed.
PART void multiply_vectors(const Strip *strip, int64_t row, int rows, int vectors) {
    const float *a = strip->a + row * strip->a_stride;
    Sums sums;
    FOR_SUMS(TILE_ROWS) sums[i][j] = splat(0);
    if (strip->pieces > 1)
        add_pieces(sums, rows, strip, a);
    else if (strip->panel_type == DTYPE_F32)
        add_terms(sums, rows, strip, DTYPE_F32, a);
    else if (strip->panel_type == DTYPE_F16)
        add_terms(sums, rows, strip, DTYPE_F16, a);
    else
        add_terms(sums, rows, strip, DTYPE_BF16, a);
    store_tile(sums, rows, vectors, strip, row);
}

PART void multiply_tile(const Strip *strip, int64_t row, int rows) {
    multiply_vectors(strip, row, rows, TILE_VECTORS);
}

#include "runtime/cpu/strip_codes.inc"

PART void decode_tile(const Strip *strip, int64_t row, int rows) {
    const float *a = strip->a + row * strip->a_stride;
    Sums sums;
    FOR_SUMS(rows) sums[i][j] = splat(0);
    unsigned bits = strip->codes->bits;
    if (strip->codes->exponent_bits && bits == 4)
        add_codes(sums, rows, strip, 4, true, a);
    else if (strip->codes->exponent_bits)
        add_codes(sums, rows, strip, 8, true, a);
    else if (bits == 2)
        add_codes(sums, rows, strip, 2, false, a);
    else if (bits == 4)
        add_codes(sums, rows, strip, 4, false, a);
    else
        add_codes(sums, rows, strip, 8, false, a);
    store_sums(sums, rows, strip, row);
}

TARGET __attribute__((noinline)) static void decode_strip(const Strip *strip) {
    int64_t row = 0;
    for (; row + 2 <= strip->rows; row += 2)
        decode_tile(strip, row, 2);
    if (row < strip->rows)
        decode_tile(strip, row, 1);
}

PART void prefetch_results(const Strip *strip, int64_t row) {
    const float *residual = strip->finish ? strip->finish->residual : NULL;
    for (int64_t i = row; i < MIN(row + TILE_ROWS, strip->rows); i++)
        for (int j = 0; j < PANEL_WIDTH; j += CACHE_LINE / sizeof(float)) {
            __builtin_prefetch(strip->c + i * strip->c_stride + j, 1);
            if (residual)
                __builtin_prefetch(residual + i * strip->c_stride + j);
        }
}

// A function of its own, so that the inner loop has all the registers.
TARGET __attribute__((noinline)) static void multiply_full_tile(const Strip *restrict strip,
                                                                int64_t row) {
    multiply_tile(strip, row, TILE_ROWS);
}

TARGET __attribute__((noinline)) static void multiply_last_rows(const Strip *restrict strip,
                                                                int64_t row) {
    // As several tiles, so many would take longer than a full one.
    if (strip->rows - row == TILE_ROWS - 1)
        multiply_tile(strip, row, TILE_ROWS - 1);
    else
        while (row < strip->rows)
            row += RUN_SHORT_TILE(multiply_tile, strip, row, strip->rows);
}

TARGET __attribute__((noinline)) static void multiply_half_tile(const Strip *restrict strip,
                                                                int64_t row) {
    if (strip->rows - row >= TILE_ROWS)
        multiply_vectors(strip, row, TILE_ROWS, TILE_VECTORS / 2);
    else
        for (; row < strip->rows; row++)
            multiply_vectors(strip, row, 1, TILE_VECTORS / 2);
}

TARGET static void multiply_strip(const Strip *strip) {
    if (strip->codes) {
        decode_strip(strip);
        return;
    }
    CacheLines upcoming[MOST_UPCOMING];
    int64_t shares[MOST_UPCOMING], tiles = MAX(strip->rows / TILE_ROWS, 1);
    for (int i = 0; i < strip->upcoming_count; i++) {
        upcoming[i] = strip->upcoming[i];
        shares[i] = upcoming[i].count / tiles + 1;
    }
    for (int64_t row = 0; row < strip->rows; row += TILE_ROWS) {
        for (int i = 0; i < strip->upcoming_count; i++)
            fetch_some(&upcoming[i], shares[i]);
        prefetch_results(strip, row);
        if (strip->is_half_wide)
            multiply_half_tile(strip, row);
        else if (strip->rows - row >= TILE_ROWS)
            multiply_full_tile(strip, row);
        else
            multiply_last_rows(strip, row);
    }
}

#include "runtime/cpu/strip_thin.inc"

// ---- Depthwise convolutions. A tile is a panel's worth of the channels of a few pixels.

PART void convolve_tile(const PixelRun *run, int64_t pixel, int pixels, int64_t channel) {
    Sums sums;
    FOR_SUMS(pixels) sums[i][j] = splat(0);
    for (int64_t row = 0; row < run->tap_rows; row++) {
        const float *x = run->x + pixel * run->pixel_step + row * run->row_step + channel;
        const float *weights = run->weights + row * run->weights_row_step + channel;
        for (int64_t tap = 0; tap < run->tap_columns; tap++)
            FOR_SUMS(pixels)
        sums[i][j] =
            multiply_add(load(x + tap * run->column_step + i * run->pixel_step + j * LANES),
                         load(weights + tap * run->channels + j * LANES), sums[i][j]);
    }
    Finish finish = finish_from(run->finish, 0, channel);
    store_sums(sums, pixels,
               &(Strip){.c = run->y + channel, .c_stride = run->channels, .finish = &finish},
               pixel);
}

// A lone pixel, as at an image's edge, fills a tile with several panels' worth of its channels.
enum { LONE_PANELS = 4 };

PART void convolve_lone_tile(const PixelRun *run, int64_t pixel, int64_t channel) {
    Sums sums;
    FOR_SUMS(LONE_PANELS) sums[i][j] = splat(0);
    for (int64_t row = 0; row < run->tap_rows; row++) {
        const float *x = run->x + pixel * run->pixel_step + row * run->row_step + channel;
        const float *weights = run->weights + row * run->weights_row_step + channel;
        for (int64_t tap = 0; tap < run->tap_columns;
             tap++, x += run->column_step, weights += run->channels)
            FOR_SUMS(LONE_PANELS)
        sums[i][j] = multiply_add(load(x + i * PANEL_WIDTH + j * LANES),
                                  load(weights + i * PANEL_WIDTH + j * LANES), sums[i][j]);
    }
    UNROLLED for (int i = 0; i < LONE_PANELS; i++, channel += PANEL_WIDTH) {
        Finish finish = finish_from(run->finish, 0, channel);
        store_sums(sums + i, 1,
                   &(Strip){.c = run->y + channel, .c_stride = run->channels, .finish = &finish},
                   pixel);
    }
}

// A run, and the lines to fetch with each tile.
typedef struct {
    PixelRun run;
    int64_t share;
} Sweep;

// The last panel may overlap the one before it.
PART void convolve_pixels(Sweep *sweep, int64_t pixel, int pixels) {
    int64_t channels = sweep->run.channels, channel = 0;
    for (int64_t step = (int64_t)LONE_PANELS * PANEL_WIDTH;
         pixels == 1 && channel + step <= channels; channel += step)
        convolve_lone_tile(&sweep->run, pixel, channel);
    for (; channel < channels; channel += PANEL_WIDTH) {
        fetch_some(&sweep->run.upcoming, sweep->share);
        convolve_tile(&sweep->run, pixel, pixels, MIN(channel, channels - PANEL_WIDTH));
    }
}

TARGET static void convolve_run(const PixelRun *run) {
    int64_t tiles = MAX(run->pixels / TILE_ROWS, 1) * (run->channels / PANEL_WIDTH);
    Sweep sweep = {*run, run->upcoming.count / tiles + 1}; // a copy, which no store can alias
    for (int64_t pixel = 0; pixel < sweep.run.pixels;)
        pixel += RUN_TILE(convolve_pixels, &sweep, pixel, sweep.run.pixels);
}
