// Quantised weights, packed into panels that stay codes.
#pragma once

#include "ir/quantized.h"
#include "runtime/cpu/strip.h"
#include "runtime/weights.h"

// A constant as the matrix of a product. Axis order[0] of `plain` holds the columns, which are cut
// into panels. Within one, the other axes lie in their order, and are the depth.
typedef struct {
    const Literal *literal;
    View plain;
    int order[3];
} PanelMatrix;

// Whether each column has one scale for all its depth, or one for each of equal, long blocks.
bool fits_code_panels(const PanelMatrix *matrix);
// The copy's description is its first CodePanel.
const Packed *pack_code_panels(PackedWeights *weights, const PanelMatrix *matrix, int64_t width);
