// The options of calibration and of checks.
#pragma once

#include "data/data.h"

// The sizes of a synthetic input, or with rank 1 perhaps the size that a symbol stands for.
typedef struct {
    const char *name;
    Shape shape;
} NamedShape;

typedef struct {
    const char *calibrate, *input; // paths
    VEC(NamedTensors) samples;
    double tolerance; // 0 for the half type's default
    VEC(NamedShape) shapes;
} MeasureOptions;

// Returns false if the key is not one of these. The value must live as long as the arena.
bool measure_option_set(Arena *arena, MeasureOptions *options, const char *key, const char *value);
