// Work along one axis of a dense tensor, cut into panels for the threads.
#pragma once

#include "ops/tensor.h"

// A tensor seen as [outer, length, inner].
typedef struct {
    int64_t outer, length, inner;
} AxisView;

static inline AxisView view_along(const Shape *shape, int axis) {
    return (AxisView){shape_span(shape, 0, axis), shape->dims[axis],
                      shape_span(shape, axis + 1, shape->rank)};
}

enum { PANEL_WIDTH = 512 };

// Neighbouring columns that run along the axis. Element (i, j) is at first + i * stride + j.
typedef struct {
    int64_t first, rows, width, stride;
    int64_t result; // where its first column lies in a tensor that has one element per column
} Panel;

typedef void PanelBody(const void *context, const Panel *panel);

// Covers a view that is not empty. Columns are cut after every `rows` elements, so their results
// have the shape [outer, pieces, inner].
void for_panels(AxisView view, int64_t rows, PanelBody *body, const void *context);

static inline int64_t pieces_of(int64_t length, int64_t piece) {
    return (length + piece - 1) / piece;
}
