// Interpolation at arbitrary points. The weights of a point are worked out once, and then applied
// to every channel.
#pragma once

#include <math.h>

#include "ops/tensor.h"

// The weight of an element at a distance from the point, in elements.
static inline double linear_weight(double distance) {
    return fabs(distance) < 1 ? 1 - fabs(distance) : 0;
}

// Keys' cubic convolution, whose slope at a distance of 1 is `a`.
static inline double cubic_weight(double distance, double a) {
    double d = fabs(distance);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

// In the order of GridSample's attributes.
typedef enum { SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC } SampleMode;
typedef enum {
    OUTSIDE_ZERO,
    OUTSIDE_EDGE,
    OUTSIDE_MIRRORED,           // in the outer side of the first and last elements
    OUTSIDE_MIRRORED_IN_CENTRE, // in their centres
} Outside;

typedef struct {
    Shape plane; // not empty
    SampleMode mode;
    Outside outside;
    int64_t taps;     // per point
    int64_t *offsets; // [point][tap]
    float *weights;
    unsigned slope_axes; // along these, a bit each, the derivative is sampled
} Sampler;

// How many elements one point reads.
int64_t sample_taps(SampleMode mode, int rank);
Sampler sampler_new(Arena *arena, Shape plane, SampleMode mode, Outside outside, int64_t points);
// Coordinates count elements, one for each axis of the plane. A NaN makes the sample NaN.
void sampler_place(const Sampler *sampler, int64_t point, const float *coordinates, float factor);
// Samples a plane at the first `points` points.
void sampler_apply(const Sampler *sampler, float *samples, const float *plane, int64_t points);
