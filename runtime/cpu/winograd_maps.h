// Winograd's F(m, r) makes m results of a kernel of r taps with m + r - 1 multiplications. It maps
// the pixels and the taps to so many points, and the points' products to the results.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_AXIS_POINTS = 7, MOST_POINTS = 36, MAP_LANES = 8 };

typedef float Lanes __attribute__((vector_size(MAP_LANES * sizeof(float))));
typedef float LooseLanes __attribute__((vector_size(sizeof(Lanes)), aligned(4), may_alias));

// Arrays that lie a fixed distance apart.
typedef struct {
    float *data;
    int64_t plane_size;
} Planes;

static inline float *plane(Planes planes, int64_t number) {
    return planes.data + number * planes.plane_size;
}

// Maps elements `first` to `first + count` of each array, of which there are at least MAP_LANES.
typedef void PointMap(Planes to, const float *const *from, int64_t first, int64_t count);

typedef struct {
    int results, taps, points;
} AxisScheme;

// The arrays and the planes of its maps go by rows.
typedef struct {
    AxisScheme down, across;
    bool is_exact; // its maps only add and halve
    PointMap *map_pixels, *map_taps, *map_sums;
} Scheme;

enum { SCHEME_COUNT = 4 };
extern const Scheme SCHEMES[SCHEME_COUNT];
