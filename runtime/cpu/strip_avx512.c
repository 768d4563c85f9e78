#include "runtime/cpu/strip.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define TARGET __attribute__((target("avx512f")))
typedef __m512 Vector;
enum { LANES = 16, TILE_ROWS = 8, TILE_VECTORS = 2 };

#define splat _mm512_set1_ps
#define multiply_add _mm512_fmadd_ps
#define at_least(x, limit) _mm512_max_ps(limit, x)
#define at_most(x, limit) _mm512_min_ps(limit, x)
#define load_halves(from) _mm256_loadu_si256((const __m256i *)(from))
#define load_fp16(from) _mm512_cvtph_ps(load_halves(from))
#define load_bf16(from)                                                                            \
    _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(from)), 16))

#include "runtime/cpu/strip.inc"

// Copying is a small part of the work, so AVX2's serves.
const StripKernel *strip_kernel_avx512(void) {
    static const StripKernel KERNEL = {"ampc avx512",   TILE_ROWS,        PANEL_WIDTH,
                                       false,           multiply_strip,   convolve_run,
                                       copy_block_avx2, dequantize_panel, multiply_thin};
    return isa_in_use() >= ISA_AVX512 ? &KERNEL : NULL;
}
#else
const StripKernel *strip_kernel_avx512(void) {
    return NULL;
}
#endif
