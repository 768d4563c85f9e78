// The convolutions of a training graph. A convolution ties three tensors together: images, weights,
// and what the window makes of the images at each position. Conv and ConvTranspose, forward and
// backward, each compute one or two of the three from the others.
#pragma once

#include "ops/layers/window.h"
#include "ops/op.h"

typedef enum { CONV_IMAGES, CONV_POSITIONS, CONV_WEIGHTS, CONV_ROLES } ConvRole;

typedef struct {
    int64_t samples, groups;
    int64_t channels[CONV_WEIGHTS]; // in each group
    Window window;                  // as a Conv's: `input` counts the images' elements
    // By role, of any float type, and null where they have no part.
    const Tensor *given[CONV_ROLES], *wanted[CONV_ROLES];
    const Tensor *bias; // for what is wanted, going forward
} ConvTask;

// For a call of either operator below.
ConvTask conv_task_of(const OpCall *call);

// Conv, or with the attribute `transposed` ConvTranspose.
extern const OpDef op_Convolve;
// From the shape of x, the weights, x (only if output 1 is there) and dy, to dx and dw.
extern const OpDef op_ConvGrad;
