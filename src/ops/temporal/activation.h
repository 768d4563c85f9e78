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

// The inputs' magnitudes are first limited to `clip`.
void activate(Activation activation, float clip, const float *inputs, float *results,
              int64_t count);
// Turns the gradient of those results into that of the inputs, in place.
void activate_backward(Activation activation, float clip, const float *inputs, const float *results,
                       float *gradient, int64_t count);
