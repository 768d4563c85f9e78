#include "base/half.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/parallel.h"
#include "base/vectorize.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t shift_rounding_to_even(uint32_t bits, unsigned shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

enum { FLOAT_INFINITY = 0x7f800000, FP16_INFINITY = 0x7c00, FP16_REBIAS = (127 - 15) << 23 };

static uint32_t fp16_magnitude(uint32_t magnitude) {
    if (magnitude > FLOAT_INFINITY) // a quiet NaN, with as much of the payload as fits
        return FP16_INFINITY | 0x200 | ((magnitude >> 13) & 0x3ff);
    if (magnitude >= bits_of(0x1p16F))
        return FP16_INFINITY;
    if (magnitude >= bits_of(0x1p-14F))
        return shift_rounding_to_even(magnitude - FP16_REBIAS, 13);
    if (magnitude < bits_of(0x1p-25F))
        return 0;
    return shift_rounding_to_even((magnitude & 0x7fffff) | 0x800000, 126 - (magnitude >> 23));
}

static uint16_t fp16_from_bits(uint32_t bits) {
    return (uint16_t)(((bits >> 16) & 0x8000) | fp16_magnitude(bits & 0x7fffffff));
}

static uint32_t fp16_to_bits(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= FP16_INFINITY)
        return sign | FLOAT_INFINITY | magnitude << 13 | (magnitude > FP16_INFINITY ? 0x400000 : 0);
    if (magnitude < 0x400)
        return sign | bits_of((float)magnitude * 0x1p-24F);
    return sign | ((magnitude << 13) + FP16_REBIAS);
}

static inline uint16_t bf16_from_bits(uint32_t bits) {
    bool is_nan = (bits & 0x7fffffff) > FLOAT_INFINITY;
    return (uint16_t)(is_nan ? bits >> 16 | 0x40 : shift_rounding_to_even(bits, 16));
}

uint16_t half_from_float(HalfFormat format, float value) {
    return format == HALF_FP16 ? fp16_from_bits(bits_of(value)) : bf16_from_bits(bits_of(value));
}

uint16_t half_from_double(HalfFormat format, double value) {
    // Rounding to odd on the way down keeps the second rounding from seeing a false tie.
    float near = (float)value;
    if (isfinite(near) && (double)near != value)
        near = float_of((bits_of(near) - (fabs((double)near) > fabs(value))) | 1);
    return half_from_float(format, near);
}

float half_to_float(HalfFormat format, uint16_t bits) {
    return float_of(format == HALF_FP16 ? fp16_to_bits(bits) : (uint32_t)bits << 16);
}

// Elements at any address: weights lie unaligned in the mapped file.
typedef uint16_t __attribute__((aligned(1), may_alias)) HalfBits;
typedef uint32_t __attribute__((aligned(1), may_alias)) FloatBits;

// The hardware's fp16 conversions do whole vectors, and return how many elements that was.
#if defined(__x86_64__)
// F16C is older than AVX2, and compilers agree on how to ask for the latter.
#define HAS_FP16_VECTORS __builtin_cpu_supports("avx2")

__attribute__((target("avx,f16c"))) static size_t
narrow_fp16_vectors(HalfBits *to, const FloatBits *from, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8) {
        __m256 floats = _mm256_loadu_ps((const void *)(from + i));
        _mm_storeu_si128((void *)(to + i), _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
    return count - count % 8;
}

__attribute__((target("avx,f16c"))) static size_t
widen_fp16_vectors(FloatBits *to, const HalfBits *from, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8) {
        __m128i halves = _mm_loadu_si128((const void *)(from + i));
        _mm256_storeu_ps((void *)(to + i), _mm256_cvtph_ps(halves));
    }
    return count - count % 8;
}
#elif defined(__aarch64__)
#define HAS_FP16_VECTORS true

static size_t narrow_fp16_vectors(HalfBits *to, const FloatBits *from, size_t count) {
    for (size_t i = 0; i + 4 <= count; i += 4) {
        float32x4_t floats = vreinterpretq_f32_u8(vld1q_u8((const void *)(from + i)));
        vst1_u8((void *)(to + i), vreinterpret_u8_f16(vcvt_f16_f32(floats)));
    }
    return count - count % 4;
}

static size_t widen_fp16_vectors(FloatBits *to, const HalfBits *from, size_t count) {
    for (size_t i = 0; i + 4 <= count; i += 4) {
        float16x4_t halves = vreinterpret_f16_u8(vld1_u8((const void *)(from + i)));
        vst1q_u8((void *)(to + i), vreinterpretq_u8_f32(vcvt_f32_f16(halves)));
    }
    return count - count % 4;
}
#else
#error "ampc supports x86-64 and Arm64"
#endif

static void narrow_fp16(HalfBits *to, const FloatBits *from, size_t count) {
    for (size_t i = HAS_FP16_VECTORS ? narrow_fp16_vectors(to, from, count) : 0; i < count; i++)
        to[i] = fp16_from_bits(from[i]);
}

static void widen_fp16(FloatBits *to, const HalfBits *from, size_t count) {
    for (size_t i = HAS_FP16_VECTORS ? widen_fp16_vectors(to, from, count) : 0; i < count; i++)
        to[i] = fp16_to_bits(from[i]);
}

VECTORIZED static void narrow_bf16(HalfBits *to, const FloatBits *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = bf16_from_bits(from[i]);
}

VECTORIZED static void widen_bf16(FloatBits *to, const HalfBits *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = (uint32_t)from[i] << 16;
}

typedef struct {
    HalfFormat format;
    void *to;
    const void *from;
} Conversion;

static void narrow_range(void *context, int64_t begin, int64_t end) {
    const Conversion *job = context;
    (job->format == HALF_FP16 ? narrow_fp16 : narrow_bf16)(
        (HalfBits *)job->to + begin, (const FloatBits *)job->from + begin, (size_t)(end - begin));
}

static void widen_range(void *context, int64_t begin, int64_t end) {
    const Conversion *job = context;
    (job->format == HALF_FP16 ? widen_fp16 : widen_bf16)(
        (FloatBits *)job->to + begin, (const HalfBits *)job->from + begin, (size_t)(end - begin));
}

enum { ELEMENTS_PER_THREAD = 32768 };

// Kernels convert short rows, which take less time than it does to share out a loop.
static inline void convert(ParallelBody *body, Conversion job, size_t count) {
    if (count <= ELEMENTS_PER_THREAD)
        body(&job, 0, (int64_t)count);
    else
        parallel_for((int64_t)count, ELEMENTS_PER_THREAD, body, &job);
}

void half_narrow(HalfFormat format, void *halves, const void *floats, size_t count) {
    convert(narrow_range, (Conversion){format, halves, floats}, count);
}

void half_widen(HalfFormat format, void *floats, const void *halves, size_t count) {
    convert(widen_range, (Conversion){format, floats, halves}, count);
}
