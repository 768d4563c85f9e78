#include "runtime/cpu/strip.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
typedef __m256 Vector;
enum { LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2 };

#define splat _mm256_set1_ps
#define multiply_add _mm256_fmadd_ps
#define at_least(x, limit) _mm256_max_ps(limit, x)
#define at_most(x, limit) _mm256_min_ps(limit, x)
#define load_halves(from) _mm_loadu_si128((const __m128i *)(from))
#define load_fp16(from) _mm256_cvtph_ps(load_halves(from))

// One shuffle, where extending and shifting would take two steps.
TARGET static inline Vector load_bf16(const uint16_t *from) {
    const __m256i places = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                             0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e);
    return _mm256_castsi256_ps(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_halves(from)), places));
}

#include "runtime/cpu/strip.inc"

// Copies LANES by LANES elements whose columns are contiguous.
PART void copy_turned(float *to, int64_t to_stride, Matrix from, DType type) {
    Vector lines[LANES], pairs[LANES], quads[LANES];
    UNROLLED for (int j = 0; j < LANES; j++) lines[j] =
        load_panel(from.data, type, j * from.column_stride);
    UNROLLED for (int j = 0; j < LANES; j += 2) {
        pairs[j] = _mm256_unpacklo_ps(lines[j], lines[j + 1]);
        pairs[j + 1] = _mm256_unpackhi_ps(lines[j], lines[j + 1]);
    }
    UNROLLED for (int j = 0; j < LANES; j += 2) {
        int first = j / 4 * 4 + j % 4 / 2;
        quads[j] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[j + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        _mm256_storeu_ps(to + i * to_stride, _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20));
        _mm256_storeu_ps(to + (i + 4) * to_stride,
                         _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31));
    }
}

// The same for halves, and for twice the columns. Turned before they are widened, they take fewer
// shuffles, none of which crosses the middle of a vector.
PART void copy_turned_halves(float *to, int64_t to_stride, Matrix from, DType type) {
    const uint16_t *halves = from.data;
    __m256i lines[LANES], mixed[LANES];
    UNROLLED for (int j = 0; j < LANES; j++) lines[j] =
        _mm256_set_m128i(load_halves(halves + (j + LANES) * from.column_stride),
                         load_halves(halves + j * from.column_stride));
    UNROLLED for (int round = 0; round < 3; round++) {
        UNROLLED for (int j = 0; j < LANES; j++) mixed[j] =
            j % 2 ? _mm256_unpackhi_epi16(lines[j / 2], lines[j / 2 + LANES / 2])
                  : _mm256_unpacklo_epi16(lines[j / 2], lines[j / 2 + LANES / 2]);
        UNROLLED for (int j = 0; j < LANES; j++) lines[j] = mixed[j];
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
        store(to + i * to_stride, load_panel(&lines[i], type, 0));
        store(to + i * to_stride + LANES, load_panel(&lines[i], type, LANES));
    }
}

PART void copy_as(float *to, int64_t to_stride, Matrix from, int64_t rows, int64_t columns,
                  DType type) {
    from.dtype = type;
    int64_t vector_rows = 0, vector_columns = columns / LANES * LANES;
    if (from.column_stride == 1) {
        vector_rows = rows;
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < vector_columns; j += LANES)
                _mm256_storeu_ps(to + i * to_stride + j,
                                 load_panel(from.data, type, i * from.row_stride + j));
    } else if (from.row_stride == 1) {
        vector_rows = rows / LANES * LANES;
        int64_t j = 0;
        for (; type != DTYPE_F32 && j + PANEL_WIDTH <= columns; j += PANEL_WIDTH)
            for (int64_t i = 0; i < vector_rows; i += LANES)
                copy_turned_halves(to + i * to_stride + j, to_stride, matrix_from(from, i, j),
                                   type);
        for (; j < vector_columns; j += LANES)
            for (int64_t i = 0; i < vector_rows; i += LANES)
                copy_turned(to + i * to_stride + j, to_stride, matrix_from(from, i, j), type);
    }
    BlockCopy *copy_plainly = strip_kernel_plain()->copy;
    if (vector_columns < columns)
        copy_plainly(to + vector_columns, to_stride, matrix_from(from, 0, vector_columns),
                     vector_rows, columns - vector_columns);
    if (vector_rows < rows)
        copy_plainly(to + vector_rows * to_stride, to_stride, matrix_from(from, vector_rows, 0),
                     rows - vector_rows, columns);
}

TARGET void copy_block_avx2(float *to, int64_t to_stride, Matrix from, int64_t rows,
                            int64_t columns) {
    if (from.dtype == DTYPE_F16)
        copy_as(to, to_stride, from, rows, columns, DTYPE_F16);
    else if (from.dtype == DTYPE_BF16)
        copy_as(to, to_stride, from, rows, columns, DTYPE_BF16);
    else
        copy_as(to, to_stride, from, rows, columns, DTYPE_F32);
}

const StripKernel *strip_kernel_avx2(void) {
    static const StripKernel AMD = {"ampc avx2",    TILE_ROWS,    PANEL_WIDTH,     true,
                                    multiply_strip, convolve_run, copy_block_avx2, dequantize_panel,
                                    multiply_thin};
    static const StripKernel OTHER = {"ampc avx2",     TILE_ROWS,        PANEL_WIDTH,
                                      false,           multiply_strip,   convolve_run,
                                      copy_block_avx2, dequantize_panel, multiply_thin};
    if (isa_in_use() < ISA_AVX2) // which comes with FMA and F16C
        return NULL;
    return __builtin_cpu_is("amd") ? &AMD : &OTHER;
}
#else
const StripKernel *strip_kernel_avx2(void) {
    return NULL;
}
#endif
