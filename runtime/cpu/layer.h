// What the tuned kernels of convolutions share. They have the channels last, and read and write
// fp32.
#pragma once

#include "ops/fused/conv.h"
#include "ops/fused/image.h"
#include "runtime/cpu/blocked.h"
#include "runtime/weights.h"

typedef struct {
    const StripKernel *kernel;
    ImageWindow window;
    int64_t outputs; // channels
    const float *x;
    // Panels of [taps * inputs, outputs], or for a depthwise convolution fp32 [taps, channels].
    // Panels of codes have their first CodePanel as the description.
    const Packed *weights;
    Epilogue epilogue;
} Layer;

// ---- conv.c

// The product by the layer's panels, with its epilogue. The caller says what `a` is.
BlockedProduct layer_product(const Layer *layer, int64_t rows);
void convolve_by_patches(const Layer *layer);

// ---- winograd.c

// Returns false for a convolution that would not gain by it, and for one with a sum that is not
// finite, which would have spread to its whole tile.
bool convolve_by_winograd(const Layer *layer);

// ---- depthwise.c. The channels fill a panel at least.

typedef struct {
    Layer layer;
    WindowRange inner;  // the columns of the result whose taps all lie within a row
    int64_t x_first;    // the layer's x holds the images from this element on
    bool fetches_ahead; // if x is whole, and too large for the cache
} Depthwise;

Depthwise depthwise_of(const Layer *layer);
void depthwise_line(const Depthwise *conv, int64_t line);
void convolve_depthwise(const Layer *layer);

// ---- expanding.c

void convolve_expanding(const Layer *expansion, const Layer *depthwise);
