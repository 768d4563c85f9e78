// A window over images whose channels are last. A signal is an image of one row.
#pragma once

#include "ops/layers/window.h"

typedef struct {
    int64_t images, channels;
    WindowAxis down, across;
} ImageWindow;

// The window has one or two axes.
static inline ImageWindow image_window(const Window *window, int64_t images, int64_t channels) {
    WindowAxis single = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
    return (ImageWindow){images, channels, window->rank == 2 ? window->axes[0] : single,
                         window->axes[window->rank - 1]};
}

// The taps of one pixel of the result that miss the padding. All figures but the counts are 0 if
// there are none.
typedef struct {
    int64_t rows, columns, first_tap;
    int64_t first, row_step, column_step; // in elements of the images
} ImageTaps;

// Most pixels meet no padding, and are spared the divisions.
static inline WindowRange taps_inside(const WindowAxis *axis, int64_t position) {
    int64_t first = window_element(axis, position, 0);
    bool is_whole = first >= 0 && first + window_extent(axis) <= axis->input;
    return is_whole ? (WindowRange){0, axis->kernel} : window_taps_inside(axis, position);
}

// A line is a row of the result, counted through all its images.
static inline ImageTaps image_taps(const ImageWindow *window, int64_t line, int64_t column) {
    const WindowAxis *down = &window->down, *across = &window->across;
    int64_t image = line / down->output, row = line % down->output, channels = window->channels;
    WindowRange rows = taps_inside(down, row), columns = taps_inside(across, column);
    ImageTaps taps = {rows.end - rows.begin, columns.end - columns.begin};
    if (taps.rows == 0 || taps.columns == 0)
        return taps;
    int64_t y = image * down->input + window_element(down, row, rows.begin);
    taps.first_tap = rows.begin * across->kernel + columns.begin;
    taps.first = (y * across->input + window_element(across, column, columns.begin)) * channels;
    taps.row_step = taps.rows > 1 ? down->dilation * across->input * channels : 0;
    taps.column_step = taps.columns > 1 ? across->dilation * channels : 0;
    return taps;
}
