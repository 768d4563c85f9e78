// Noise with the statistics of photographs and of speech. White noise has no smooth areas and no
// quiet bands, which is where layers cancel and values underflow.
#pragma once

#include "ops/random/generator.h"

// Number `i` of the stream: uniform on [0, 1), or standard normal.
double uniform_at(Stream stream, int64_t i);
double normal_at(Stream stream, int64_t i);

// Pixels from 0 to 1. `detail` is from 0, for broad shapes with sharp edges, to 1, for fine
// texture.
void make_up_image(Stream stream, const Shape *shape, int channel_axis, double detail,
                   double *pixels);
// Syllables of a voice, from -1 to 1, along the last axis, over a hiss of this level.
void make_up_audio(Stream stream, const Shape *shape, double hiss, double *samples);
