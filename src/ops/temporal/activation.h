// The activation functions that RNN, GRU and LSTM name in their attributes.
#pragma once

#include "ir/attribute.h"

typedef enum {
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_AFFINE,
    ACTIVATION_LEAKY_RELU,
    ACTIVATION_THRESHOLDED_RELU,
    ACTIVATION_SCALED_TANH,
    ACTIVATION_HARD_SIGMOID,
    ACTIVATION_ELU,
    ACTIVATION_SOFTSIGN,
    ACTIVATION_SOFTPLUS,
} ActivationKind;

typedef struct {
    ActivationKind kind;
    float alpha, beta;
} Activation;

// Reads `count` activations for each direction, those of the first direction first.
void read_activations(const Node *node, const ActivationKind *defaults, size_t count,
                      size_t directions, Activation *activations);

// In place, after limiting the magnitudes to `clip`.
void activate(Activation activation, float clip, float *values, int64_t count);
