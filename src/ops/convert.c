// Conversion between element types. Pairs without a loop of their own go through the widest type
// of the source's kind, which holds every value exactly.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/tensor.h"

enum { BLOCK = 256 };

typedef union {
    double reals[BLOCK];
    int64_t integers[BLOCK];
    uint64_t naturals[BLOCK];
} Block;

#define EACH(to, expression)                                                                       \
    for (int64_t i = 0; i < count; i++)                                                            \
        (to)[i] = (expression);                                                                    \
    return

VECTORIZED static void load(Block *block, DType dtype, const void *from, int64_t count) {
    if (dtype_in(dtype, NARROW)) {
        const float *values = code_values(dtype);
        if (dtype_in(dtype, MINIFLOATS)) {
            EACH(block->reals, values[((const uint8_t *)from)[i]]);
        }
        EACH(block->integers, (int64_t)values[((const uint8_t *)from)[i]]);
    }
    switch (dtype) {
    case DTYPE_F32:
        EACH(block->reals, ((const float *)from)[i]);
    case DTYPE_F16:
    case DTYPE_BF16:
        EACH(block->reals, half_to_float(half_format(dtype), ((const uint16_t *)from)[i]));
    case DTYPE_BOOL:
        EACH(block->integers, ((const uint8_t *)from)[i] != 0);
    case DTYPE_U8:
        EACH(block->integers, ((const uint8_t *)from)[i]);
    case DTYPE_I8:
        EACH(block->integers, (int64_t)((const int8_t *)from)[i]);
    case DTYPE_U16:
        EACH(block->integers, ((const uint16_t *)from)[i]);
    case DTYPE_I16:
        EACH(block->integers, ((const int16_t *)from)[i]);
    case DTYPE_U32:
        EACH(block->integers, ((const uint32_t *)from)[i]);
    case DTYPE_I32:
        EACH(block->integers, ((const int32_t *)from)[i]);
    default:
        memcpy(block, from, (size_t)count * sizeof(int64_t));
    }
}

// Keeps the low bits, which is the same for signed and unsigned types.
VECTORIZED static void store_wrapping(void *to, DType dtype, const Block *block, int64_t count) {
    uint8_t mask = (uint8_t)((1U << MIN(dtype_bits(dtype), 8)) - 1);
    switch (dtype_size(dtype)) {
    case 1:
        EACH((uint8_t *)to, (uint8_t)block->naturals[i] & mask);
    case 2:
        EACH((uint16_t *)to, (uint16_t)block->naturals[i]);
    case 4:
        EACH((uint32_t *)to, (uint32_t)block->naturals[i]);
    default:
        EACH((uint64_t *)to, block->naturals[i]);
    }
}

VECTORIZED static void store_reals(void *to, DType dtype, const Block *block, int64_t count) {
    switch (dtype) {
    case DTYPE_F32:
        EACH((float *)to, (float)block->reals[i]);
    case DTYPE_F64:
        EACH((double *)to, block->reals[i]);
    case DTYPE_BOOL:
        EACH((uint8_t *)to, block->reals[i] != 0);
    default:
        EACH((uint16_t *)to, half_from_double(half_format(dtype), block->reals[i]));
    }
}

static void store_minifloats(uint8_t *to, DType dtype, const Block *block, int64_t count,
                             MinifloatRounding rounding) {
    EACH(to, minifloat_from_double(dtype, block->reals[i], rounding));
}

static uint64_t saturate(double real, DType dtype) {
    bool is_signed = dtype_in(dtype, SIGNED_INTEGERS);
    uint64_t largest = UINT64_MAX >> (64 - dtype_bits(dtype) + is_signed);
    if (real >= (double)largest)
        return largest;
    if (real >= 0)
        return (uint64_t)real;
    if (!is_signed || isnan(real))
        return 0;
    return real <= -(double)largest - 1 ? ~largest : (uint64_t)(int64_t)real;
}

static void integers_to_reals(Block *block, DType from_type, DType to_type, int64_t count) {
    bool is_natural = from_type == DTYPE_U64;
    if (to_type == DTYPE_F32) { // by way of a double, a large integer would be rounded twice
        EACH(block->reals, is_natural ? (float)block->naturals[i] : (float)block->integers[i]);
    }
    EACH(block->reals, is_natural ? (double)block->naturals[i] : (double)block->integers[i]);
}

typedef struct {
    DType to_type, from_type;
    char *to;
    const char *from;
    MinifloatRounding rounding;
} Conversion;

static void convert_range(void *context, int64_t begin, int64_t end) {
    const Conversion *job = context;
    bool from_real = dtype_in(job->from_type, FLOATS | MINIFLOATS);
    DType limits = dtype_in(job->to_type, SUB_BYTE_INTEGERS) ? DTYPE_I64 : job->to_type;
    for (; begin < end; begin += BLOCK) {
        int64_t count = MIN(end - begin, BLOCK);
        void *to = job->to + (size_t)begin * dtype_size(job->to_type);
        Block block;
        load(&block, job->from_type, job->from + (size_t)begin * dtype_size(job->from_type), count);
        if (dtype_in(limits, INTEGERS)) {
            for (int64_t i = 0; from_real && i < count; i++)
                block.naturals[i] = saturate(block.reals[i], limits);
            store_wrapping(to, job->to_type, &block, count);
        } else {
            if (!from_real)
                integers_to_reals(&block, job->from_type, job->to_type, count);
            if (dtype_in(job->to_type, MINIFLOATS))
                store_minifloats(to, job->to_type, &block, count, job->rounding);
            else
                store_reals(to, job->to_type, &block, count);
        }
    }
}

void convert_elements(DType to_type, void *to, DType from_type, const void *from, int64_t count) {
    convert_rounding(to_type, to, from_type, from, count, (MinifloatRounding){0});
}

void convert_rounding(DType to_type, void *to, DType from_type, const void *from, int64_t count,
                      MinifloatRounding rounding) {
    if (count == 0)
        return;
    if (to_type == from_type) {
        memcpy(to, from, (size_t)count * dtype_size(to_type));
    } else if (from_type == DTYPE_F32 && dtype_in(to_type, HALVES)) {
        half_narrow(half_format(to_type), to, from, (size_t)count);
    } else if (to_type == DTYPE_F32 && dtype_in(from_type, HALVES)) {
        half_widen(half_format(from_type), to, from, (size_t)count);
    } else {
        Conversion job = {to_type, from_type, to, from, rounding};
        parallel_for(count, grain_for(1), convert_range, &job);
    }
}
