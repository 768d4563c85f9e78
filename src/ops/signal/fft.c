// Stockham's self-sorting algorithm for lengths with small prime factors. Any other length becomes
// a convolution of such a length, by Bluestein's identity nk = (n^2 + k^2 - (k - n)^2) / 2.
#include "ops/signal/fft.h"

#include <math.h>
#include <string.h>

#include "base/vectorize.h"

enum { LARGEST_RADIX = 13 };

struct Fft {
    int64_t length;
    int64_t size;     // what Stockham's algorithm runs on: the length, or the convolution's
    Complexes roots;  // exp(-2 pi i k / size)
    Complexes chirp;  // exp(-pi i k^2 / length)
    Complexes filter; // the spectrum of the conjugate chirp, over `size`
};

// The radix of the next pass; 0 if there is no small factor.
static int64_t radix_for(int64_t length) {
    if (length % 4 == 0)
        return 4;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++)
        if (length % radix == 0)
            return radix;
    return 0;
}

static int64_t size_for(int64_t length) {
    int64_t rest = length;
    while (rest > 1 && radix_for(rest))
        rest /= radix_for(rest);
    if (rest == 1)
        return length;
    int64_t size = 1;
    while (size < 2 * length - 1)
        size *= 2;
    return size;
}

static Complexes complexes_new(Arena *arena, int64_t count) {
    double *parts = arena_buffer(arena, (size_t)count, 2 * sizeof(double));
    return (Complexes){parts, parts + count};
}

static void set_root(Complexes numbers, int64_t i, int64_t numerator, int64_t denominator) {
    double angle = -2 * M_PI * (double)numerator / (double)denominator;
    numbers.real[i] = cos(angle);
    numbers.imaginary[i] = sin(angle);
}

// A pass splits each of `width` interleaved transforms into `radix` that have `rest` samples.
typedef struct {
    const Fft *fft;
    int64_t radix, rest, width;
} Pass;

static inline void store_turned(Complexes to, int64_t i, double real, double imaginary,
                                const double root[2]) {
    to.real[i] = real * root[0] - imaginary * root[1];
    to.imaginary[i] = real * root[1] + imaginary * root[0];
}

VECTORIZED static void split_in_four(Pass pass, Complexes from, Complexes to) {
    int64_t width = pass.width, quarter = pass.rest * width;
    int64_t root_step = pass.fft->size / (4 * pass.rest);
    for (int64_t sample = 0; sample < pass.rest; sample++) {
        double roots[4][2];
        for (int64_t j = 1; j < 4; j++) {
            roots[j][0] = pass.fft->roots.real[j * sample * root_step];
            roots[j][1] = pass.fft->roots.imaginary[j * sample * root_step];
        }
        const double *re = from.real + sample * width, *im = from.imaginary + sample * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            int64_t b = i + quarter, c = b + quarter, d = c + quarter, at = 4 * sample * width + i;
            double even_re = re[i] + re[c], even_im = im[i] + im[c];
            double odd_re = re[b] + re[d], odd_im = im[b] + im[d];
            double ac_re = re[i] - re[c], ac_im = im[i] - im[c];
            double bd_re = re[b] - re[d], bd_im = im[b] - im[d];
            to.real[at] = even_re + odd_re;
            to.imaginary[at] = even_im + odd_im;
            store_turned(to, at + width, ac_re + bd_im, ac_im - bd_re, roots[1]);
            store_turned(to, at + 2 * width, even_re - odd_re, even_im - odd_im, roots[2]);
            store_turned(to, at + 3 * width, ac_re - bd_im, ac_im + bd_re, roots[3]);
        }
    }
}

VECTORIZED static void split_by_prime(Pass pass, Complexes from, Complexes to) {
    int64_t width = pass.width, size = pass.fft->size;
    int64_t root_step = size / (pass.radix * pass.rest), root_stride = root_step * pass.rest;
    for (int64_t sample = 0; sample < pass.rest; sample++)
        for (int64_t j = 0; j < pass.radix; j++) {
            int64_t at = (sample * pass.radix + j) * width, root = j * sample * root_step;
            double *sum_re = to.real + at, *sum_im = to.imaginary + at;
            for (int64_t k = 0; k < pass.radix; k++) {
                int64_t term = (sample + k * pass.rest) * width;
                const double *re = from.real + term, *im = from.imaginary + term;
                double cosine = pass.fft->roots.real[root], sine = pass.fft->roots.imaginary[root];
#pragma omp simd
                for (int64_t i = 0; i < width; i++) {
                    sum_re[i] = (k ? sum_re[i] : 0) + re[i] * cosine - im[i] * sine;
                    sum_im[i] = (k ? sum_im[i] : 0) + re[i] * sine + im[i] * cosine;
                }
                root += j * root_stride;
                root -= root >= size ? size : 0;
            }
        }
}

// Leaves the spectra in `data`, by exchanging the buffers as needed.
static void stockham(const Fft *fft, int64_t lanes, Complexes *data, Complexes *spare) {
    for (Pass pass = {fft, 0, fft->size, lanes}; pass.rest > 1; pass.width *= pass.radix) {
        pass.radix = radix_for(pass.rest);
        pass.rest /= pass.radix;
        (pass.radix == 4 ? split_in_four : split_by_prime)(pass, *data, *spare);
        Complexes filled = *spare;
        *spare = *data;
        *data = filled;
    }
}

VECTORIZED static void multiply(Complexes data, int64_t lanes, Complexes factors, int64_t count) {
    for (int64_t k = 0; k < count; k++) {
        const double factor[2] = {factors.real[k], factors.imaginary[k]};
#pragma omp simd
        for (int64_t i = k * lanes; i < (k + 1) * lanes; i++)
            store_turned(data, i, data.real[i], data.imaginary[i], factor);
    }
}

static void clear(Complexes numbers, int64_t begin, int64_t end) {
    memset(numbers.real + begin, 0, (size_t)(end - begin) * sizeof(double));
    memset(numbers.imaginary + begin, 0, (size_t)(end - begin) * sizeof(double));
}

static void prepare_convolution(Arena *arena, Fft *fft) {
    int64_t length = fft->length, size = fft->size;
    fft->chirp = complexes_new(arena, length);
    fft->filter = complexes_new(arena, size);
    clear(fft->filter, 0, size);
    // Squares are taken modulo the chirp's period, which keeps the angles small and exact.
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
        set_root(fft->chirp, k, square, 2 * length);
        int64_t mirror = (size - k) % size;
        fft->filter.real[k] = fft->filter.real[mirror] = fft->chirp.real[k] / (double)size;
        fft->filter.imaginary[k] = fft->filter.imaginary[mirror] =
            -fft->chirp.imaginary[k] / (double)size;
    }
    Complexes spare = complexes_new(arena, size);
    stockham(fft, 1, &fft->filter, &spare);
}

const Fft *fft_new(Arena *arena, int64_t length) {
    if (length > INT64_MAX / 64)
        fail_no_memory();
    Fft *fft = NEW(arena, Fft);
    fft->length = length;
    fft->size = size_for(length);
    fft->roots = complexes_new(arena, fft->size);
    for (int64_t k = 0; k < fft->size; k++)
        set_root(fft->roots, k, k, fft->size);
    if (fft->size != length)
        prepare_convolution(arena, fft);
    return fft;
}

Complexes fft_buffer(Arena *arena, const Fft *fft, int64_t lanes) {
    return complexes_new(arena, fft->size * lanes);
}

Complexes fft_run(const Fft *fft, int64_t lanes, Complexes signals, Complexes spare) {
    if (fft->size == fft->length) {
        stockham(fft, lanes, &signals, &spare);
        return signals;
    }
    multiply(signals, lanes, fft->chirp, fft->length);
    clear(signals, fft->length * lanes, fft->size * lanes);
    stockham(fft, lanes, &signals, &spare);
    multiply(signals, lanes, fft->filter, fft->size);
    signals = parts_exchanged(signals);
    stockham(fft, lanes, &signals, &spare);
    signals = parts_exchanged(signals);
    multiply(signals, lanes, fft->chirp, fft->length);
    return signals;
}
