#include "ops/vision/sampling.h"

enum { WIDEST = 4 };
static const int WIDTHS[] = {[SAMPLE_LINEAR] = 2, [SAMPLE_NEAREST] = 1, [SAMPLE_CUBIC] = WIDEST};
static const double CUBIC_SLOPE = -0.75;

int64_t sample_taps(SampleMode mode, int rank) {
    int64_t taps = 1;
    for (int axis = 0; axis < rank; axis++)
        taps *= WIDTHS[mode];
    return taps;
}

Sampler sampler_new(Arena *arena, Shape plane, SampleMode mode, Outside outside, int64_t points) {
    Sampler sampler = {plane, mode, outside, sample_taps(mode, plane.rank)};
    sampler.offsets = arena_buffer(arena, (size_t)points, (size_t)sampler.taps * sizeof(int64_t));
    sampler.weights = arena_buffer(arena, (size_t)points, (size_t)sampler.taps * sizeof(float));
    return sampler;
}

static int64_t mirror_period(Outside outside, int64_t size) {
    return outside == OUTSIDE_MIRRORED ? 2 * size : MAX(2 * size - 2, 1);
}

// A coordinate with the same sample that is safe to make an integer, or NaN.
static double brought_near(double x, Outside outside, int64_t size) {
    double lowest = -WIDEST, highest = (double)(size + WIDEST);
    if (!(x < lowest || x > highest))
        return x;
    if (outside == OUTSIDE_ZERO || outside == OUTSIDE_EDGE)
        return x < lowest ? lowest : highest;
    return fmod(x, (double)mirror_period(outside, size));
}

// The element that stands for position `i`, or -1 for a zero.
static int64_t element_for(int64_t i, Outside outside, int64_t size) {
    if (i >= 0 && i < size)
        return i;
    if (outside == OUTSIDE_ZERO)
        return -1;
    if (outside == OUTSIDE_EDGE)
        return i < 0 ? 0 : size - 1;
    int64_t period = mirror_period(outside, size);
    i = (i % period + period) % period;
    return i < size ? i : period - i - (outside == OUTSIDE_MIRRORED);
}

typedef struct {
    int64_t elements[WIDEST];
    float weights[WIDEST];
} AxisTaps;

static double tap_weight(SampleMode mode, double distance) {
    return mode == SAMPLE_CUBIC ? cubic_weight(distance, CUBIC_SLOPE) : linear_weight(distance);
}

static double tap_slope(SampleMode mode, double distance) {
    double d = fabs(distance), sign = distance < 0 ? -1 : 1, a = CUBIC_SLOPE;
    if (mode != SAMPLE_CUBIC)
        return mode == SAMPLE_LINEAR ? -sign : 0;
    return sign * (d <= 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : a * (d - 2) * (3 * d - 4));
}

static AxisTaps axis_taps(const Sampler *sampler, double x, int axis) {
    int64_t size = sampler->plane.dims[axis];
    bool takes_slope = sampler->slope_axes >> axis & 1;
    x = brought_near(x, sampler->outside, size);
    if (isnan(x))
        return (AxisTaps){.weights = {NAN}};
    if (sampler->mode == SAMPLE_NEAREST)
        x = rint(x);
    int64_t first = (int64_t)floor(x) - (sampler->mode == SAMPLE_CUBIC);
    AxisTaps taps = {0};
    for (int tap = 0; tap < WIDTHS[sampler->mode]; tap++) {
        int64_t element = element_for(first + tap, sampler->outside, size);
        double distance = x - (double)(first + tap);
        if (element < 0)
            continue;
        taps.elements[tap] = element;
        taps.weights[tap] = (float)(takes_slope ? tap_slope : tap_weight)(sampler->mode, distance);
    }
    return taps;
}

void sampler_place(const Sampler *sampler, int64_t point, const float *coordinates, float factor) {
    int64_t *offsets = sampler->offsets + point * sampler->taps, count = 1;
    float *weights = sampler->weights + point * sampler->taps;
    int width = WIDTHS[sampler->mode];
    offsets[0] = 0;
    weights[0] = factor;
    for (int axis = 0; axis < sampler->plane.rank; axis++, count *= width) {
        int64_t size = sampler->plane.dims[axis];
        AxisTaps taps = axis_taps(sampler, coordinates[axis], axis);
        // Each tap so far becomes `width` taps. Going backward lets that happen in place.
        for (int64_t old = count - 1; old >= 0; old--) {
            for (int tap = width - 1; tap >= 0; tap--) {
                offsets[old * width + tap] = offsets[old] * size + taps.elements[tap];
                weights[old * width + tap] = weights[old] * taps.weights[tap];
            }
        }
    }
}

static inline void apply_taps(int64_t taps, const Sampler *sampler, float *restrict samples,
                              const float *plane, int64_t points) {
    for (int64_t point = 0; point < points; point++) {
        float sum = 0;
        for (int64_t tap = point * taps; tap < (point + 1) * taps; tap++) {
            float weight = sampler->weights[tap], value = plane[sampler->offsets[tap]];
            // A tap outside the plane points at some element, which may be infinite.
            sum += weight != 0 ? weight * value : 0;
        }
        samples[point] = sum;
    }
}

void sampler_apply(const Sampler *sampler, float *samples, const float *plane, int64_t points) {
    enum { BILINEAR_TAPS = 4 };
    if (sampler->taps == BILINEAR_TAPS)
        apply_taps(BILINEAR_TAPS, sampler, samples, plane, points);
    else
        apply_taps(sampler->taps, sampler, samples, plane, points);
}
