#include <math.h>

#include "base/half.h"
#include "base/parallel.h"
#include "support.h"

enum { HALF_COUNT = 1 << 16, SIGN = 0x8000 };

typedef struct {
    HalfFormat id;
    int fraction_bits, bias;
    uint16_t infinity;
} Format;

static const Format FORMATS[] = {{HALF_FP16, 10, 15, 0x7c00}, {HALF_BF16, 7, 127, 0x7f80}};

// IEEE 754's formula. It gives infinity the next power of two, which is how rounding treats it.
static double magnitude_of(const Format *format, unsigned bits) {
    int exponent = (int)bits >> format->fraction_bits, one = 1 << format->fraction_bits;
    int significand = (int)bits % one + (exponent ? one : 0);
    return ldexp(significand, MAX(exponent, 1) - format->bias - format->fraction_bits);
}

static double boundary_above(const Format *format, unsigned bits) {
    return (magnitude_of(format, bits) + magnitude_of(format, bits + 1)) / 2;
}

// Rounding by search, which shares nothing with the code under test.
static uint16_t nearest_half(const Format *format, double value) {
    unsigned low = 0, high = format->infinity;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        double boundary = boundary_above(format, middle);
        if (fabs(value) > boundary || (fabs(value) == boundary && middle % 2))
            low = middle + 1;
        else
            high = middle;
    }
    return (uint16_t)(low | (signbit(value) ? SIGN : 0));
}

static bool is_nan_half(const Format *format, uint16_t bits) {
    return (bits & ~SIGN) > format->infinity;
}

static uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

typedef VEC(float) Samples;

// Every half value, every rounding boundary, their neighbours, and a sweep over all floats.
static Samples telling_floats(Arena *arena, const Format *format) {
    Samples samples = {0};
    for (unsigned half = 0; half < format->infinity; half++) {
        uint32_t exact = bits_of((float)magnitude_of(format, half));
        uint32_t boundary = bits_of((float)boundary_above(format, half));
        uint32_t around[] = {exact - 1, exact, exact + 1, boundary - 1, boundary, boundary + 1};
        for (size_t i = 0; i < COUNT_OF(around); i++) {
            PUSH(arena, samples, float_of(around[i]));
            PUSH(arena, samples, -float_of(around[i]));
        }
    }
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 30011)
        PUSH(arena, samples, float_of((uint32_t)bits));
    // Infinity, its neighbours, and NaNs whose payload lies in the bits that are dropped.
    const uint32_t edges[] = {0x7f7fffff, 0x7f800000, 0x7f800001, 0x7f801000, 0x7fc00000};
    for (size_t i = 0; i < 2 * COUNT_OF(edges); i++)
        PUSH(arena, samples, float_of(edges[i / 2] | (uint32_t)(i % 2) << 31));
    return samples;
}

TEST(half, widens_every_value_by_the_definition) {
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++)
        for (unsigned bits = 0; bits < HALF_COUNT; bits++) {
            unsigned magnitude = bits & ~SIGN;
            float got = half_to_float(format->id, bits);
            float want = magnitude < format->infinity ? magnitude_of(format, magnitude) : INFINITY;
            want = bits & SIGN ? -want : want;
            if (is_nan_half(format, bits) ? !isnan(got) : bits_of(got) != bits_of(want))
                fail("format %d: %#x widens to %a, not %a", format->id, bits, got, want);
        }
}

TEST(half, narrows_to_the_nearest_with_ties_to_even) {
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        Samples samples = telling_floats(arena, format);
        for (size_t i = 0; i < samples.count; i++) {
            float value = samples.items[i];
            uint16_t got = half_from_float(format->id, value);
            if (isnan(value) ? !is_nan_half(format, got) : got != nearest_half(format, value))
                fail("format %d: %a narrows to %#x", format->id, value, got);
        }
    }
    cr_assert_eq(half_from_float(HALF_FP16, 65519.996F), 0x7bff);
    cr_assert_eq(half_from_float(HALF_FP16, 65520), 0x7c00);
    cr_assert_eq(half_from_float(HALF_BF16, -1), 0xbf80);
}

static void check_double(const Format *format, double value) {
    uint16_t got = half_from_double(format->id, value), want = nearest_half(format, value);
    if (got != want || half_from_double(format->id, -value) != (want | SIGN))
        fail("format %d: %a narrows to %#x, not %#x", format->id, value, got, want);
}

TEST(half, rounds_a_double_once) {
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        // As floats, a boundary's neighbours would be the boundary itself.
        for (unsigned half = 0; half < format->infinity; half++) {
            double boundary = boundary_above(format, half);
            check_double(format, nextafter(boundary, 0));
            check_double(format, boundary);
            check_double(format, nextafter(boundary, INFINITY));
        }
        const double extremes[] = {0, 5e-324, 1e-60, 0x1.fffffe1p127, 1e39, 1e300, INFINITY};
        for (size_t i = 0; i < COUNT_OF(extremes); i++)
            check_double(format, extremes[i]);
        cr_assert(is_nan_half(format, half_from_double(format->id, NAN)));
    }
}

// A buffer at an odd address for an odd offset, with known bytes around it.
enum { MARGIN = 64, FILLER = 0xa5 };

static uint8_t *guarded(Arena *arena, size_t size, size_t offset) {
    size_t whole = MARGIN + offset + size + MARGIN;
    return (uint8_t *)memset(arena_buffer(arena, whole, 1), FILLER, whole) + MARGIN + offset;
}

static void check_guards(const uint8_t *buffer, size_t size) {
    for (size_t i = 0; i < MARGIN; i++)
        if ((buffer - MARGIN)[i] != FILLER || buffer[size + i] != FILLER)
            fail("a byte outside the %zu of the result was written", size);
}

static void check_narrow(Arena *arena, HalfFormat format, const float *floats, size_t count,
                         size_t offset) {
    uint8_t *from = memcpy(guarded(arena, 4 * count, offset), floats, 4 * count);
    uint8_t *to = guarded(arena, 2 * count, offset);
    half_narrow(format, to, from, count);
    for (size_t i = 0; i < count; i++) {
        uint16_t want = half_from_float(format, floats[i]);
        if (memcmp(to + 2 * i, &want, sizeof want) != 0)
            fail("format %d: element %zu of %zu, %a, differs", format, i, count, floats[i]);
    }
    check_guards(to, 2 * count);
}

static void check_widen(Arena *arena, HalfFormat format, const uint16_t *halves, size_t count,
                        size_t offset) {
    uint8_t *from = memcpy(guarded(arena, 2 * count, offset), halves, 2 * count);
    uint8_t *to = guarded(arena, 4 * count, offset);
    half_widen(format, to, from, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t want = bits_of(half_to_float(format, halves[i]));
        if (memcmp(to + 4 * i, &want, sizeof want) != 0)
            fail("format %d: element %zu of %zu, %#x, differs", format, i, count, halves[i]);
    }
    check_guards(to, 4 * count);
}

static const uint16_t *counting_halves(Arena *arena, size_t count) {
    uint16_t *halves = NEW_ARRAY(arena, uint16_t, count);
    for (size_t i = 0; i < count; i++)
        halves[i] = (uint16_t)i;
    return halves;
}

TEST(half, arrays_give_the_scalar_bits_on_any_threads) {
    const size_t count = (size_t)3 * HALF_COUNT + 5;
    const uint16_t *halves = counting_halves(arena, count);
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        Samples samples = telling_floats(arena, format);
        for (int threads = 1; threads <= 3; threads++) {
            parallel_set_threads(threads);
            check_narrow(arena, format->id, samples.items, samples.count, threads - 1);
            check_widen(arena, format->id, halves, count, threads - 1);
        }
    }
}

TEST(half, arrays_take_any_length_and_alignment) {
    const uint16_t *halves = counting_halves(arena, HALF_COUNT) + 0x3c01;
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        Samples samples = telling_floats(arena, format);
        for (size_t count = 0; count <= 70; count++)
            for (size_t offset = 0; offset < 5; offset++) {
                check_narrow(arena, format->id, samples.items + samples.count / 3, count, offset);
                check_widen(arena, format->id, halves, count, offset);
            }
    }
}
