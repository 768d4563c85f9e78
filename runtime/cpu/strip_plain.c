// The kernel that needs no more than the baseline: NEON on Arm64, and SSE2 on x86-64.
#include <string.h>

#include "runtime/cpu/strip.h"

#define TARGET
enum { LANES = 4, TILE_ROWS = 6 };

#ifdef __aarch64__
#include <arm_neon.h>

#define NAME "ampc neon"
typedef float32x4_t Vector;
enum { TILE_VECTORS = 4 };

#define splat vdupq_n_f32
#define multiply_add(a, b, sum) vfmaq_f32(sum, a, b)
#define at_least vmaxq_f32
#define at_most vminq_f32
#define load_fp16(from) vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)))
#define load_bf16(from) vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16))
#else
#define NAME "ampc sse2"
typedef float Vector __attribute__((vector_size(16)));
typedef int32_t Bits __attribute__((vector_size(16)));
enum { TILE_VECTORS = 2 };

static inline Vector splat(float x) {
    return (Vector){x, x, x, x};
}

static inline Vector choose(Bits condition, Vector yes, Vector no) {
    return (Vector)((condition & (Bits)yes) | (~condition & (Bits)no));
}

static inline Vector load_as(HalfFormat format, const uint16_t *from) {
    return (Vector){half_to_float(format, from[0]), half_to_float(format, from[1]),
                    half_to_float(format, from[2]), half_to_float(format, from[3])};
}

#define multiply_add(a, b, sum) ((a) * (b) + (sum))
#define at_least(x, limit) choose((x) < (limit), limit, x)
#define at_most(x, limit) choose((x) > (limit), limit, x)
#define load_fp16(from) load_as(HALF_FP16, from)
#define load_bf16(from) load_as(HALF_BF16, from)
#endif

#include "runtime/cpu/strip.inc"

static void copy_block(float *to, int64_t to_stride, Matrix from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        float *row = to + i * to_stride;
        const void *first = matrix_from(from, i, 0).data;
        int64_t step = from.column_stride, j = 0;
        for (; step == 1 && j + LANES <= columns; j += LANES)
            store(row + j, load_panel(first, matrix_dtype(from), j));
        for (; j < columns; j++)
            row[j] =
                matrix_dtype(from) == DTYPE_F32
                    ? ((const float *)first)[j * step]
                    : half_to_float(half_format(from.dtype), ((const uint16_t *)first)[j * step]);
    }
}

const StripKernel *strip_kernel_plain(void) {
    static const StripKernel KERNEL = {NAME,       TILE_ROWS,        PANEL_WIDTH,
                                       false,      multiply_strip,   convolve_run,
                                       copy_block, dequantize_panel, multiply_thin};
    return &KERNEL;
}
