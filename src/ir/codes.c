#include "ir/codes.h"

#include <math.h>
#include <pthread.h>

#include "base/vectorize.h"

// A float with a sign and subnormal numbers. Codes count up with the magnitude.
typedef struct {
    int mantissa_bits, bias;
    uint8_t largest;       // finite code
    uint8_t infinity, nan; // 0 if it has none. A NaN that is the sign bit alone replaces -0
} Minifloat;

static const Minifloat FORMATS[DTYPE_COUNT] = {
    [DTYPE_F8E4M3FN] = {3, 7, 0x7e, .nan = 0x7f},
    [DTYPE_F8E4M3FNUZ] = {3, 8, 0x7f, .nan = 0x80},
    [DTYPE_F8E5M2] = {2, 15, 0x7b, 0x7c, 0x7e},
    [DTYPE_F8E5M2FNUZ] = {2, 16, 0x7f, .nan = 0x80},
    [DTYPE_F6E2M3] = {3, 1, 0x1f},
    [DTYPE_F6E3M2] = {2, 3, 0x1f},
    [DTYPE_F4E2M1] = {1, 1, 0x7},
};

// float8e8m0 is only an exponent: it has no sign and no zero.
enum { E8M0_BIAS = 127, E8M0_NAN = 0xff };

int minifloat_mantissa_bits(DType dtype) {
    return FORMATS[dtype].mantissa_bits;
}

static unsigned sign_bit(DType dtype) {
    return 1U << (dtype_bits(dtype) - 1);
}

// ---- Values

static float value_of(DType dtype, unsigned byte) {
    unsigned sign = sign_bit(dtype), code = byte % (2 * sign), magnitude = code & ~sign;
    if (dtype == DTYPE_F8E8M0)
        return code == E8M0_NAN ? NAN : ldexpf(1, (int)code - E8M0_BIAS);
    if (!dtype_in(dtype, MINIFLOATS))
        return (float)((int)(code ^ code_sign(dtype)) - (int)code_sign(dtype));
    const Minifloat *format = &FORMATS[dtype];
    int exponent = (int)(magnitude >> format->mantissa_bits), one = 1 << format->mantissa_bits;
    float value = ldexpf((float)((int)magnitude % one + (exponent ? one : 0)),
                         MAX(exponent, 1) - format->bias - format->mantissa_bits);
    if (magnitude > format->largest || (format->nan && code == format->nan))
        value = magnitude && magnitude == format->infinity ? INFINITY : NAN;
    return code & sign ? -value : value;
}

static float values[DTYPE_COUNT][CODE_COUNT];

static void fill_values(void) {
    for (DType dtype = DTYPE_UNKNOWN; dtype < DTYPE_COUNT; dtype++)
        for (unsigned byte = 0; dtype_in(dtype, CODE_TYPES) && byte < CODE_COUNT; byte++)
            values[dtype][byte] = value_of(dtype, byte);
}

const float *code_values(DType dtype) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_values);
    return values[dtype];
}

// ---- Rounding

static uint8_t e8m0_from_double(double magnitude, MinifloatRounding rounding) {
    if (isnan(magnitude))
        return E8M0_NAN;
    int code = magnitude == 0 ? -1 : E8M0_NAN;
    if (magnitude > 0 && isfinite(magnitude)) {
        double significand = 2 * frexp(magnitude, &code);
        code += E8M0_BIAS - 1;
        code += rounding.mode == EXPONENT_UP
                    ? significand > 1
                    : rounding.mode == EXPONENT_NEAREST && significand >= 1.5;
    }
    int nearest = MIN(MAX(code, 0), E8M0_NAN - 1);
    return (uint8_t)(rounding.overflows && code != nearest ? E8M0_NAN : nearest);
}

uint8_t minifloat_from_double(DType dtype, double number, MinifloatRounding rounding) {
    if (dtype == DTYPE_F8E8M0)
        return e8m0_from_double(fabs(number), rounding);
    const Minifloat *format = &FORMATS[dtype];
    unsigned sign = signbit(number) ? sign_bit(dtype) : 0;
    if (isnan(number)) // without a NaN it becomes a zero of the other sign, as in ONNX's reference
        return (uint8_t)(format->nan ? format->nan | sign : sign ^ sign_bit(dtype));
    double magnitude = MIN(fabs(number), 0x1p20); // which every format overflows
    int least = 1 - format->bias, exponent = magnitude > 0 ? MAX(ilogb(magnitude), least) : least;
    // A mantissa that rounds up to the next power of two carries into the exponent.
    unsigned code = ((unsigned)(exponent - least) << format->mantissa_bits) +
                    (unsigned)rint(ldexp(magnitude, format->mantissa_bits - exponent));
    if (code > format->largest)
        code = !rounding.overflows || !format->nan ? format->largest
               : format->infinity                  ? format->infinity
                                                   : format->nan;
    return (uint8_t)(code == 0 && format->nan == sign ? 0 : code | sign);
}

// ---- Packing

INLINED void unpack_bytes(uint8_t *restrict codes, const uint8_t *restrict packed, unsigned bits,
                          int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++)
        for (unsigned k = 0; k < 8 / bits; k++)
            codes[i * (8 / bits) + k] = (uint8_t)(packed[i] >> k * bits & ((1U << bits) - 1));
}

VECTORIZED void codes_unpack(uint8_t *codes, const uint8_t *packed, unsigned bits, int64_t first,
                             int64_t count) {
    int64_t end = first + count;
    for (; first < end && first * bits % 8 != 0; first++)
        *codes++ = code_at(packed, bits, first);
    int64_t bytes = (end - first) * bits / 8;
    const uint8_t *from = packed + first * bits / 8;
    if (bits == 8)
        unpack_bytes(codes, from, 8, bytes);
    else if (bits == 4)
        unpack_bytes(codes, from, 4, bytes);
    else if (bits == 2)
        unpack_bytes(codes, from, 2, bytes);
    for (int64_t i = 8 % bits == 0 ? bytes * (8 / bits) : 0; first + i < end; i++)
        codes[i] = code_at(packed, bits, first + i);
}

void codes_pack(uint8_t *packed, const uint8_t *codes, unsigned bits, int64_t count) {
    unsigned pending = 0, filled = 0;
    for (int64_t i = 0; i < count; i++) {
        pending |= (codes[i] & ((1U << bits) - 1)) << filled;
        for (filled += bits; filled >= 8; filled -= 8, pending >>= 8)
            *packed++ = (uint8_t)pending;
    }
    if (filled > 0)
        *packed = (uint8_t)pending;
}
