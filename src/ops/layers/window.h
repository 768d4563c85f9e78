// The sliding window that pooling, convolution and their kin share: a node's attributes, checked
// and resolved to explicit numbers for one input shape. Along each spatial axis, tap `k` of the
// window at position `p` lies on element
//
//     p * stride - pad_begin + k * dilation
//
// Positions index the output and elements the input; in a transposed window it is the other way
// round. Nothing in that formula overflows.
#pragma once

#include "ir/attribute.h"
#include "ops/tensor.h"

typedef struct {
    int64_t input, output; // sizes
    int64_t kernel, stride, dilation;
    // The last window of a pooling may reach past pad_end. In a transposed window, pad_end has
    // output_padding taken off, so it may be negative.
    int64_t pad_begin, pad_end;
} WindowAxis;

typedef struct {
    int rank; // spatial axes alone
    WindowAxis axes[MAX_RANK];
} Window;

// The dims after the batch and the channels, of an input or a weight. Fails if there are none.
Shape spatial_shape(const Shape *shape);

// The shape of a tensor whose channels are last, as the model has it.
Shape with_channels_first(Shape shape);

// Whether the attribute is one of those that place a window, or `group`.
bool is_window_attribute(const char *name);

// Reads strides, dilations, pads, auto_pad and ceil_mode. Both shapes are spatial. A null kernel
// comes from kernel_shape; a given one must agree with that attribute, if it is there.
Window window_of(const Node *node, Shape input, const Shape *kernel);
// The window of ConvTranspose, which also reads output_padding and output_shape.
Window window_transposed_of(const Node *node, Shape input, const Shape *kernel);

// [batch, channels, the output sizes...]
Shape window_output_shape(const Window *window, int64_t batch, int64_t channels);

// Of a window that is not transposed, by position: one over the number of taps that an average
// counts. An empty window averages to 0.
const double *window_shares(Arena *arena, const Window *window, bool counts_padding);

// Where each tap of such a window lies, with all the axes taken together.
typedef struct {
    int64_t elements, positions, taps;
    const int64_t *entries; // [tap][position]: an element, or -1 in the padding
} WindowTable;

WindowTable window_table(Arena *arena, const Window *window);

// The elements from a window's first tap to its last.
static inline int64_t window_extent(const WindowAxis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

static inline int64_t window_element(const WindowAxis *axis, int64_t position, int64_t tap) {
    return position * axis->stride - axis->pad_begin + tap * axis->dilation;
}

typedef struct {
    int64_t begin, end; // 0 <= begin <= end
} WindowRange;

// The i in [0, count) for which first + i * step lies in [0, size). The step is positive.
static inline WindowRange window_clip(int64_t first, int64_t step, int64_t count, int64_t size) {
    int64_t end = first >= size ? 0 : MIN(count, (size - first + step - 1) / step);
    int64_t begin = first >= 0 ? 0 : MIN(end, (step - 1 - first) / step);
    return (WindowRange){begin, end};
}

// Of a window that is not transposed: the taps at one position that miss the padding,
static inline WindowRange window_taps_inside(const WindowAxis *axis, int64_t position) {
    return window_clip(window_element(axis, position, 0), axis->dilation, axis->kernel,
                       axis->input);
}

// and the positions at which one tap misses it.
static inline WindowRange window_positions_inside(const WindowAxis *axis, int64_t tap) {
    return window_clip(window_element(axis, 0, tap), axis->stride, axis->output, axis->input);
}
