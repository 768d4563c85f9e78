// Telling a model's parameters from its buffers, which ONNX stores alike, by what the graph does
// with each and by its elements.
#pragma once

#include "passes/weights/catalog.h"
#include "passes/weights/layers.h"

typedef enum {
    KIND_PARAMETER,
    KIND_CODES,     // of a quantised weight
    KIND_SETTING,   // of an operator, such as the scales of a Resize
    KIND_RUNNING,   // a mean or a variance of BatchNormalization
    KIND_NUMBER,    // in some formula
    KIND_FILLER,    // zeros or ones for an operand that the module did not have
    KIND_MASK,      // or a grid
    KIND_TABLE,     // that a formula made
    KIND_STATISTIC, // by which data is standardised
} StoredKind;

StoredKind stored_kind(const Catalog *catalog, Layers *layers, const Stored *stored);
