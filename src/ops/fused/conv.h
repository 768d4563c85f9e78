// A call of Conv, ConvTranspose, FusedConv or their gradient as one task, which is all that a
// kernel of those needs to know. A convolution ties three tensors together: images, weights, and
// what the window makes of the images at each position. A task computes one from the other two.
#pragma once

#include "ops/fused/epilogue.h"
#include "ops/layers/window.h"

typedef enum { CONV_IMAGES, CONV_POSITIONS, CONV_WEIGHTS, CONV_ROLES } ConvRole;

typedef struct {
    int64_t samples, groups;
    int64_t channels[CONV_WEIGHTS]; // in each group
    Window window;                  // as a Conv's: `input` counts the images' elements
    ConvRole wanted;
    // By role. The first two have their channels last, and the weights are [groups * channels of
    // the positions, channels of the images, kernel...]. The wanted one is the epilogue's result.
    Tensor tensors[CONV_ROLES];
    Epilogue epilogue;
} ConvTask;

bool is_convolution(const Node *node); // of fp32 or half types
bool conv_is_transposed(const Node *node);
const Literal *conv_weights(const Node *node); // going forward, if they are constant; else null

// The task without its data and its epilogue. Fails if the shapes and attributes do not fit.
ConvTask conv_task_of(const OpCall *call);
Epilogue conv_epilogue(const OpCall *call, const ConvTask *task);
// A kernel opens the task, fills its epilogue's result, and closes it.
ConvTask conv_open(const OpCall *call);
void conv_close(const ConvTask *task);

// The same around a body that gets `size` samples at a time, so that it can widen half images
// without a copy of the whole batch.
typedef void ConvBody(const void *context, const ConvTask *slice);
void conv_run_in_slices(const OpCall *call, int64_t size, ConvBody *body, const void *context);
int64_t conv_slice_size(const ConvTask *task);

// The two calls that a FusedExpandingConv stands for. The tensor between them has no data.
typedef struct {
    OpCall expansion, depthwise;
} Expansion;
Expansion expansion_of(const OpCall *call);

// The reference kernel, from conv_taps.c. It also takes fp64.
ConvBody convolve_by_taps;
// Whether going by taps skips much work, or needs no product: for the weights' gradient of tiny
// images with many channels, or of a depthwise convolution.
bool conv_suits_taps(const ConvTask *task);
