// What the kernels of layers (fused.h) share.
#pragma once

#include "ops/fused/fused.h"
#include "ops/layers/window.h"
#include "ops/product/blocked.h"

// ---- epilogue.c

typedef struct {
    const OpCall *call;
    float *result;
    Finish finish;
    const OpDef *activation; // may be null
} Layer;

Shape layer_weight_dims(const Node *node);
Layer layer_for(const OpCall *call);
// Both take the shape of the sums, which the residual may widen.
void layer_set_shape(const OpCall *call, Shape sums);
void layer_run(const OpCall *call, Shape sums, void (*kernel)(const Layer *layer));

// `layer` is a Layer, or a struct that starts with one.
void layer_activate(const void *layer, float *values, int64_t count);
// The product by the layer's panels, with its epilogue. The caller says what `a` is.
BlockedProduct layer_product(const Layer *layer, int64_t rows, int64_t columns, int64_t depth);

// ---- conv.c

// A window over images whose channels are last. A signal is an image of one row.
typedef struct {
    int64_t images, channels;
    WindowAxis down, across;
    Shape result;
} ImageWindow;

ImageWindow conv_window(const OpCall *call);
ImageWindow pool_window(const OpCall *call);
void shape_conv_layer(const OpCall *call);

// The taps of one pixel of the result that miss the padding. All figures but the counts are 0 if
// there are none.
typedef struct {
    int64_t rows, columns, first_tap;
    int64_t first, row_step, column_step; // in elements of the images
} ImageTaps;

// A line is a row of the result, counted through all its images.
ImageTaps image_taps(const ImageWindow *window, int64_t line, int64_t column);

// ---- depthwise.c

typedef struct {
    Layer layer;
    ImageWindow window;
    const StripKernel *kernel;
    WindowRange inner; // the columns of the result whose taps all lie within a row
    const float *x;    // holds the images from element `x_first` on
    int64_t x_first;
    bool fetches_ahead; // if x is whole, and too large for the cache
} Depthwise;

// The caller says where x is.
Depthwise depthwise_of(const Layer *layer, ImageWindow window);
void depthwise_line(const Depthwise *job, int64_t line);

// ---- winograd.c

// Returns false, having done nothing, for a convolution that would not gain by it.
bool convolve_by_winograd(const Layer *layer, const ImageWindow *window);
