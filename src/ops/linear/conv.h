// The geometry of a Conv or ConvTranspose call, for the portable kernels and for backends.
#pragma once

#include "ops/layers/window.h"
#include "ops/op.h"

typedef struct {
    bool is_transposed;
    int64_t images, groups;
    int64_t inputs, outputs; // channels in each group
    Window window;
} Convolution;

// Fails if the shapes and attributes do not fit.
Convolution convolution_of(const OpCall *call);
