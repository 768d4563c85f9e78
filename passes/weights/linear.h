// Linear layers and convolutions, in the several forms that exporters and quantisers give them.
#pragma once

#include "passes/weights/catalog.h"
#include "passes/weights/layers.h"

typedef struct {
    Node *node; // null if there is no such layer
    Stored *weight;
    int64_t inputs, outputs; // features; for a convolution, the inputs of one filter
    bool is_transposed;      // the weight is stored as [outputs, inputs], as PyTorch has it
    bool is_convolution;
    bool is_quantized;
    // Set if y is x times the whole weight, plus at most a bias, so that more can be added to it.
    Value *x, *y;
} Linear;

// The layer of which a reader takes its weight.
Linear linear_at(const Catalog *catalog, const Use *reader);

typedef struct {
    Linear layer;
    Value *scores;       // its result, with the bias
    bool has_activation; // more than a softmax, a sigmoid, pooling or a loss follows
} OutputLayer;

// The last layer before an output, if all the way from it has no branch.
OutputLayer find_output_layer(const Catalog *catalog, const Layers *layers, Value *output);
