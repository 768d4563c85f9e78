// What GridSample shares with its gradient.
#pragma once

#include "ops/op.h"
#include "ops/vision/sampling.h"

typedef struct {
    const float *x, *grid;
    float *y;
    Shape plane;
    SampleMode mode;
    Outside outside;
    bool aligns_corners;
    int64_t channels, points; // per image
} GridSample;

// All but `y`, from the call's attributes and first two inputs, and the shape of the result.
GridSample grid_sample_of(const OpCall *call, const Shape *shape);
// Where a point of the grid lies, in elements.
void grid_coordinates(const GridSample *job, int64_t point, float *coordinates);
