#include "passes/precision/hazard.h"

#include <float.h>
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/tensor.h"
#include "passes/precision/measured.h"

// Twice the worst relative error of rounding a normal number, 2^-11 or 2^-8.
static double tolerance_of(DType half) {
    return half == DTYPE_BF16 ? 8e-3 : 1e-3;
}

// Infinities and NaN narrow faithfully, and are left out.
typedef struct {
    double squares, squared_errors;
    bool overflows, subnormals;
} Measure;

enum { LANES = 16, BLOCK = 128 * LANES, PIECE = 256 * BLOCK };

typedef union {
    float value;
    int32_t bits; // of magnitudes, these order as the numbers do, and compare faster
} Magnitude;

// Replaces the values with their magnitudes, and those that are not finite with zero.
static inline void take_magnitudes(Magnitude *block, size_t count, Magnitude *largest,
                                   Magnitude *smallest) {
    const Magnitude infinity = {INFINITY};
    int32_t high = 0, low = infinity.bits;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = block[i].bits & INT32_MAX;
        bits = block[i].bits = bits < infinity.bits ? bits : 0;
        high = MAX(high, bits);
        low = MIN(low, (bits - 1) & INT32_MAX); // zero wraps round to the top
    }
    largest->bits = high;
    smallest->bits = low + 1;
}

// The block is padded with zeros to whole lanes.
VECTORIZED static void measure_block(Measure *measure, DType half, Magnitude *block, size_t count) {
    for (; count % LANES; count++)
        block[count].bits = 0;
    Magnitude largest, smallest;
    take_magnitudes(block, count, &largest, &smallest);
    measure->overflows |= largest.value > half_limits(half).largest;
    measure->subnormals |= smallest.value < half_limits(half).smallest_normal;
    if (measure->overflows)
        return;

    uint16_t halves[BLOCK];
    float rounded[BLOCK], squares[LANES] = {0}, squared_errors[LANES] = {0};
    half_narrow(half_format(half), halves, block, count);
    half_widen(half_format(half), rounded, halves, count);
    const float scale = 1 / MAX(largest.value, FLT_MIN); // keeps the squares within fp32
    for (size_t first = 0; first < count; first += LANES)
#pragma omp simd
        for (size_t lane = 0; lane < LANES; lane++) {
            float value = block[first + lane].value;
            float size = value * scale, error = (value - rounded[first + lane]) * scale;
            squares[lane] += size * size;
            squared_errors[lane] += error * error;
        }
    double unscale = 1 / ((double)scale * scale);
    for (size_t lane = 0; lane < LANES; lane++) {
        measure->squares += squares[lane] * unscale;
        measure->squared_errors += squared_errors[lane] * unscale;
    }
}

typedef struct {
    const Literal *literal;
    DType half;
    Measure *pieces; // summed in order afterwards, so that threads do not change the result
} Scan;

static void measure_pieces(void *context, int64_t begin, int64_t end) {
    const Scan *scan = context;
    const Literal *literal = scan->literal;
    size_t size = dtype_size(literal->dtype);
    Arena *scratch = scratch_arena();
    char *stored = arena_buffer(scratch, (size_t)MIN(literal->count, PIECE), size);
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t count = MIN(literal->count - piece * PIECE, PIECE);
        literal_read(literal, piece * PIECE, count, stored);
        for (int64_t done = 0; done < count; done += BLOCK) {
            Magnitude values[BLOCK];
            int64_t block = MIN(count - done, BLOCK);
            convert_elements(DTYPE_F32, values, literal->dtype, stored + (size_t)done * size,
                             block);
            measure_block(&scan->pieces[piece], scan->half, values, (size_t)block);
        }
    }
    arena_free(scratch);
}

static Hazards judge(const Measure *measure, DType half, Hazards if_lossy) {
    double tolerance = tolerance_of(half);
    return (Hazards)((measure->overflows ? HAZARD_OVERFLOW : 0) |
                     (measure->subnormals ? HAZARD_SUBNORMAL : 0) |
                     (measure->squared_errors > tolerance * tolerance * measure->squares ? if_lossy
                                                                                         : 0));
}

Hazards scalar_hazards(float value, DType half) {
    Measure measure = {0};
    measure_block(&measure, half, (Magnitude[LANES]){{value}}, 1);
    // 0.999 and 1.001 are meant to count, though as floats they lie just outside.
    double distance = fabs(fabs((double)value) - 1);
    bool is_near_one = distance > 0 && distance <= tolerance_of(half) + FLT_EPSILON;
    return judge(&measure, half, HAZARD_LOSSY_SCALAR) | (is_near_one ? HAZARD_NEAR_ONE : 0);
}

Hazards literal_hazards(const Literal *literal, DType half) {
    if (literal->count == 1) {
        uint64_t stored = 0;
        float value = 0;
        literal_read(literal, 0, 1, &stored);
        convert_elements(DTYPE_F32, &value, literal->dtype, &stored, 1);
        return scalar_hazards(value, half);
    }
    Arena *scratch = scratch_arena();
    int64_t pieces = (literal->count + PIECE - 1) / PIECE;
    Scan scan = {literal, half, NEW_ARRAY(scratch, Measure, pieces)};
    parallel_for(pieces, 1, measure_pieces, &scan);
    Measure total = {0};
    for (int64_t i = 0; i < pieces; i++) {
        total.squares += scan.pieces[i].squares;
        total.squared_errors += scan.pieces[i].squared_errors;
        total.overflows |= scan.pieces[i].overflows;
        total.subnormals |= scan.pieces[i].subnormals;
    }
    arena_free(scratch);
    return judge(&total, scan.half, HAZARD_LOSSY);
}
