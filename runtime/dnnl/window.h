// A sliding window in oneDNN's terms.
#pragma once

#include <dnnl.h>

#include "ops/layers/window.h"

typedef struct {
    dnnl_dims_t kernel, strides, gaps, pads_begin, pads_end; // a gap is a dilation less one
} WindowArguments;

// False for a window that is left to the portable kernel: one with more than three axes, with
// figures that could overflow oneDNN's 32-bit sums, or that can lie wholly in the padding.
static inline bool window_arguments(const Window *window, WindowArguments *arguments) {
    enum { LARGEST_STEP = 1 << 12, LARGEST_SIZE = 1 << 24 };
    *arguments = (WindowArguments){0};
    for (int i = 0; i < window->rank; i++) {
        const WindowAxis *axis = &window->axes[i];
        int64_t extent = window_extent(axis);
        if (i == 3 || MAX(axis->stride, extent) > LARGEST_STEP ||
            MAX(axis->input, axis->output) > LARGEST_SIZE || axis->pad_begin < 0 ||
            axis->pad_begin >= extent || axis->pad_end >= extent || axis->pad_end <= -axis->stride)
            return false;
        arguments->kernel[i] = axis->kernel;
        arguments->strides[i] = axis->stride;
        arguments->gaps[i] = axis->kernel > 1 ? axis->dilation - 1 : 0;
        arguments->pads_begin[i] = axis->pad_begin;
        arguments->pads_end[i] = axis->pad_end;
    }
    return true;
}
