// The forward Fourier transform of any length in O(n log n), in fp64.
#pragma once

#include <stdint.h>

#include "base/arena.h"

// Complex numbers, with their parts apart so that loops over them vectorise.
typedef struct {
    double *real, *imaginary;
} Complexes;

typedef struct Fft Fft; // immutable, so threads may share one

const Fft *fft_new(Arena *arena, int64_t length);

// Room for `lanes` signals that are transformed side by side: sample i of a lane lies at
// i * lanes + lane.
Complexes fft_buffer(Arena *arena, const Fft *fft, int64_t lanes);

// Transforms `signals`, and returns the one of the two buffers that holds the spectra.
Complexes fft_run(const Fft *fft, int64_t lanes, Complexes signals, Complexes spare);

// Exchanging the parts before and after a forward transform makes it an unscaled inverse one.
static inline Complexes parts_exchanged(Complexes numbers) {
    return (Complexes){numbers.imaginary, numbers.real};
}
