// fp32 functions without branches or calls, so that a loop over them vectorises. Each is within a
// few ulp, keeps NaN, takes its limit at the infinities, and gives and takes denormals.
// tools/fit_vector_math.py derives the polynomials.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Only forced inlining reaches into every clone of a VECTORIZED function.
#define LANEWISE static inline __attribute__((always_inline))

LANEWISE uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LANEWISE float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

// Unlike fminf() and fmaxf(), these keep a NaN in x, and are one instruction each.
LANEWISE float at_most(float x, float limit) {
    return x > limit ? limit : x;
}

LANEWISE float at_least(float x, float limit) {
    return x < limit ? limit : x;
}

LANEWISE float horner(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
#pragma GCC unroll 16
    for (int i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}

// The coefficients come highest power first.
#define POLYNOMIAL(x, ...)                                                                         \
    horner(x, (const float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__} / sizeof(float))

// ln 2 in two parts. The first is so short that its product with any exponent is exact.
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)
// A sum with this has no fraction bits, so it holds the nearest integer in its low bits.
#define ROUNDER 0x1.8p23f

// e^x as 2^exponent * (1 + excess).
typedef struct {
    int32_t exponent;
    float excess;
} Exponential;

// For e^(x + tail), where |x| < 170 and the tail is below x's last digits.
LANEWISE Exponential exponential(float x, float tail) {
    float shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    float r = (x - n * LN2_HIGH) - (n * LN2_LOW - tail);
    float curve = POLYNOMIAL(r, 0.00139465812f, 0.0083666593f, 0.0416662803f, 0.166665424f, 0.5f);
    return (Exponential){(int32_t)(float_bits(shifted) - float_bits(ROUNDER)), r + r * r * curve};
}

LANEWISE float power_of_two(int32_t exponent) {
    return float_from_bits(((uint32_t)exponent + 127) << 23);
}

// In two steps, so that the result may overflow or be denormal.
LANEWISE float times_power_of_two(float x, int32_t exponent) {
    int32_t half = exponent >> 1;
    return x * power_of_two(half) * power_of_two(exponent - half);
}

// Underflow is slow on x86-64 and masked scores are common, so their zero is not computed.
LANEWISE float vector_exp(float x) {
    uint32_t keep = x < -104 ? 0 : UINT32_MAX;
    Exponential e = exponential(float_from_bits(float_bits(at_most(x, 89)) & keep), 0);
    return float_from_bits(float_bits(times_power_of_two(1 + e.excess, e.exponent)) & keep);
}

// For a logarithm of at most about 0. Gives 0 for a denormal, which would slow down the product
// that reads it tenfold.
LANEWISE float vector_probability(float logarithm) {
    uint32_t keep = logarithm < -87 ? 0 : UINT32_MAX;
    Exponential e = exponential(float_from_bits(float_bits(logarithm) & keep), 0);
    float scale = float_from_bits(float_bits(power_of_two(e.exponent)) & keep);
    return scale * e.excess + scale;
}

LANEWISE float vector_expm1(float x) {
    Exponential e = exponential(at_least(at_most(x, 89), -20), 0);
    float half_scale = power_of_two(e.exponent - 1); // the whole may overflow
    return fabsf(x) < 0x1p-25f ? x : 2 * (half_scale * e.excess + (half_scale - 0.5f));
}

LANEWISE float vector_log(float x) {
    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    uint32_t lowest = float_bits(0.70710678f);
    uint32_t above = float_bits(x < 0x1p-126f ? x * 0x1p23f : x) - lowest;
    float n = (float)((int32_t)above >> 23) - (x < 0x1p-126f ? 23.0f : 0.0f);
    float f = float_from_bits((above & 0x7fffff) + lowest) - 1;
    // log(1 + f) = 2 atanh(s), and 2s = f - sf.
    float s = f / (2 + f), z = s * s;
    float shortfall = s * (f - z * POLYNOMIAL(z, 0.29874596f, 0.399774435f, 0.666667771f));
    float result = n * LN2_HIGH + (f - (shortfall - n * LN2_LOW));
    result = x < INFINITY ? result : x;
    result = x == 0 ? -INFINITY : result;
    return x < 0 ? NAN : result;
}

LANEWISE float vector_log1p(float x) {
    float sum = 1 + x, lost = x - (sum - 1);
    return vector_log(sum) + (fabsf(lost) > 0 ? lost / sum : 0);
}

LANEWISE float vector_sigmoid(float x) {
    float e = vector_exp(-fabsf(x));
    return (x >= 0 ? 1 : e) / (1 + e);
}

LANEWISE float vector_tanh(float x) {
    Exponential e = exponential(2 * at_most(fabsf(x), 10), 0);
    float scale = power_of_two(e.exponent), expm1 = scale * e.excess + (scale - 1);
    return copysignf(expm1 / (expm1 + 2), x);
}

LANEWISE float vector_softplus(float x) {
    return at_least(x, 0) + vector_log1p(vector_exp(-fabsf(x)));
}

LANEWISE float vector_erf(float x) {
    float a = at_most(fabsf(x), 4);
    float near = a + a * POLYNOMIAL(a * a, 7.88912301e-05f, -0.000802084232f, 0.00518953546f,
                                    -0.0268544447f, 0.112836002f, -0.376126271f, 0.128379166f);
    // The eighth root of erfc is gentle enough for a short polynomial.
    float root = POLYNOMIAL(a - 1, 0.0001498482f, -0.00157063129f, 0.0028249422f, 0.0186295702f,
                            -0.0404414175f, -0.261780069f, 0.793580197f);
    float square = root * root, fourth = square * square;
    return copysignf(a < 1 ? near : 1 - fourth * fourth, x);
}

// x times the normal distribution function. 1 + erf would cancel for negative x, so this works
// from the tail, which is e^(-x^2 / 2) times a smooth factor.
LANEWISE float vector_gelu(float x) {
    float a = at_most(fabsf(x), 15);
    float high = float_from_bits(float_bits(a) & 0xfffff000); // has an exact square
    float square = a * a, lost = (high * high - square) + (a - high) * (a + high);
    Exponential e = exponential(-0.5f * square, -0.5f * lost);
    float inverse = 1 / (4 + a);
    float smooth = POLYNOMIAL((4 - a) * inverse, 0.000384378285f, -0.00152804738f, -0.00367061099f,
                              0.00753411128f, 0.0604440893f, 0.186520634f, 0.387133448f,
                              0.607896678f, 0.755285182f);
    float factor = a * (smooth * inverse);
    return at_least(x, 0) - times_power_of_two(factor + factor * e.excess, e.exponent);
}

#define FAR_ANGLE 0x1p19f

// sin(x + turns * pi), where turns is 0 or 0.5 and |x| < FAR_ANGLE. Pi is in two parts, like ln 2.
LANEWISE float vector_sine(float x, float turns) {
    float shifted = (x * 0.318309886f + turns) + ROUNDER;
    double n = shifted - ROUNDER - turns;
    float r = (float)(x - n * 0x1.921fb544p1 - n * 0x1.0b4611a626331p-33), square = r * r;
    float bend = POLYNOMIAL(square, 1 / 6227020800.0f, -1 / 39916800.0f, 1 / 362880.0f,
                            -1 / 5040.0f, 1 / 120.0f, -1 / 6.0f);
    float sine = copysignf(at_most(fabsf(r + r * square * bend), 1), r);
    return float_from_bits(float_bits(sine) ^ (float_bits(shifted) << 31));
}

// ---- For fused nodes. These take half the time, and give 0 where the others give denormals. Their
// error is a few ulp of x rather than of the result. Polynomials go by pairs, which can overlap.

// A select would let the compiler copy what follows into both its branches.
LANEWISE float zero_if(bool condition, float x) {
    return float_from_bits(float_bits(x) & (condition ? 0 : UINT32_MAX));
}

// For |x| <= 126.
LANEWISE float brief_exp2(float x) {
    float shifted = x + (ROUNDER + 127), f = x - (shifted - (ROUNDER + 127)), square = f * f;
    float curve =
        (0.240222421f + f * 0.0555073374f) + square * (0.00967151265f + f * 0.00132647271f);
    return ((1 + f * 0.693146978f) + square * curve) * float_from_bits(float_bits(shifted) << 23);
}

// x * sigmoid(u), where t is -u / ln 2.
LANEWISE float brief_gate(float x, float t) {
    return zero_if(t > 64, x / (1 + zero_if(fabsf(t) > 64, brief_exp2(t))));
}

LANEWISE float brief_gelu(float x) {
    float a = fabsf(x), square = a * a;
    float low = (-0.999999788f + a * -1.15111698f) + square * (-0.459101713f + a * -0.0528457685f);
    float high =
        (0.00759888997f + a * -0.000559949522f) + square * (-1.04371462e-05f + a * 3.34278776e-06f);
    return at_least(x, 0) - zero_if(a > 6, a * brief_exp2(low + square * square * high));
}
