// Resize along one axis: which input elements make each output element, and with what weights.
#pragma once

#include "ops/op.h"

typedef enum { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } ResizeMode;
typedef enum { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } Rounding;
typedef enum {
    MAP_HALF_PIXEL,
    MAP_HALF_PIXEL_SYMMETRIC,
    MAP_PYTORCH_HALF_PIXEL,
    MAP_ALIGN_CORNERS,
    MAP_ASYMMETRIC,
    MAP_CROP,
    MAP_TF_HALF_PIXEL, // of opsets 11 and 12; no later mode can stand in for it
} Mapping;

typedef struct {
    ResizeMode mode;
    Mapping mapping;
    Rounding rounding;
    bool antialias, excludes_outside;
    float cubic_slope;
} ResizeMethod;

ResizeMethod resize_method(const Node *node);

typedef struct {
    int64_t input, output;
    float scale;
    float exact_output; // before it was rounded down
    float crop_start, crop_end;
} ResizeAxis;

// One for each axis of input 0.
void resize_axes(const OpCall *call, ResizeAxis *axes);

// Output i is the sum of counts[i] elements from firsts[i] on, times weights[i * width...].
typedef struct {
    int64_t width;
    int64_t *firsts, *counts;
    double *weights;
    // The outputs in between lie within the input. The others read element 0, to be overwritten.
    int64_t inside_begin, inside_end;
    bool is_identity;
} Filter;

Filter resize_filter(Arena *arena, const ResizeMethod *method, const ResizeAxis *axis);
