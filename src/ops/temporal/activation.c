#include "ops/temporal/activation.h"

#include <strings.h>

#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"

static const struct {
    const char *name;
    int parameters; // none, alpha, or alpha and beta
    float alpha, beta;
} KINDS[] = {
    [ACTIVATION_RELU] = {"Relu"},
    [ACTIVATION_TANH] = {"Tanh"},
    [ACTIVATION_SIGMOID] = {"Sigmoid"},
    [ACTIVATION_AFFINE] = {"Affine", 2, 1, 0},
    [ACTIVATION_LEAKY_RELU] = {"LeakyRelu", 1, 0.01f},
    [ACTIVATION_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
    [ACTIVATION_SCALED_TANH] = {"ScaledTanh", 2, 1, 1},
    [ACTIVATION_HARD_SIGMOID] = {"HardSigmoid", 2, 0.2f, 0.5f},
    [ACTIVATION_ELU] = {"Elu", 1, 1},
    [ACTIVATION_SOFTSIGN] = {"Softsign"},
    [ACTIVATION_SOFTPLUS] = {"Softplus"},
};

// Exporters differ in their capitals.
static ActivationKind kind_named(const char *name) {
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++)
        if (strcasecmp(name, KINDS[kind].name) == 0)
            return (ActivationKind)kind;
    fail("'%s' is not an activation function", name);
}

static float take_first(Floats *values, float fallback) {
    if (values->count == 0)
        return fallback;
    values->count--;
    return *values->items++;
}

void read_activations(const Node *node, const ActivationKind *defaults, size_t count,
                      size_t directions, Activation *activations) {
    // RNN's default lists both directions whether or not it has them, and models copy that.
    const Attribute *names = attr_of_kind(node, "activations", ATTR_STRINGS);
    if (names && names->count != count * directions && names->count != count * 2)
        fail("activations must have %zu names, not %zu", count * directions, names->count);
    Floats alphas = attr_floats(node, "activation_alpha");
    Floats betas = attr_floats(node, "activation_beta");
    for (size_t i = 0; i < count * directions; i++) {
        ActivationKind kind =
            names ? kind_named((const char *)names->strings[i].data) : defaults[i % count];
        activations[i] = (Activation){
            kind,
            KINDS[kind].parameters > 0 ? take_first(&alphas, KINDS[kind].alpha) : 0,
            KINDS[kind].parameters > 1 ? take_first(&betas, KINDS[kind].beta) : 0,
        };
    }
}

#define EACH(expression)                                                                           \
    for (int64_t i = 0; i < count; i++) {                                                          \
        float x = at_least(at_most(inputs[i], clip), -clip);                                       \
        results[i] = (expression);                                                                 \
    }                                                                                              \
    return

VECTORIZED void activate(Activation activation, float clip, const float *inputs,
                         float *restrict results, int64_t count) {
    float alpha = activation.alpha, beta = activation.beta;
    switch (activation.kind) {
    case ACTIVATION_RELU:
        EACH(at_least(x, 0));
    case ACTIVATION_TANH:
        EACH(vector_tanh(x));
    case ACTIVATION_SIGMOID:
        EACH(vector_sigmoid(x));
    case ACTIVATION_AFFINE:
        EACH(alpha * x + beta);
    case ACTIVATION_LEAKY_RELU:
        EACH(x < 0 ? alpha * x : x);
    case ACTIVATION_THRESHOLDED_RELU:
        EACH(x <= alpha ? 0 : x);
    case ACTIVATION_SCALED_TANH:
        EACH(alpha * vector_tanh(beta * x));
    case ACTIVATION_HARD_SIGMOID:
        EACH(at_least(at_most(alpha * x + beta, 1), 0));
    case ACTIVATION_ELU:
        EACH(x < 0 ? alpha * vector_expm1(x) : x);
    case ACTIVATION_SOFTSIGN:
        EACH(x / (1 + fabsf(x)));
    case ACTIVATION_SOFTPLUS:
        EACH(vector_softplus(x));
    }
}

#define EACH_SLOPE(expression)                                                                     \
    for (int64_t i = 0; i < count; i++) {                                                          \
        __attribute__((unused)) float x = inputs[i], y = results[i];                               \
        gradient[i] *= fabsf(x) > clip ? 0 : (expression);                                         \
    }                                                                                              \
    return

// NOLINTNEXTLINE(readability-function-cognitive-complexity): a table of formulas
VECTORIZED void activate_backward(Activation activation, float clip, const float *inputs,
                                  const float *results, float *restrict gradient, int64_t count) {
    float alpha = activation.alpha, beta = activation.beta;
    switch (activation.kind) {
    case ACTIVATION_RELU:
        EACH_SLOPE(x > 0 ? 1.0F : 0);
    case ACTIVATION_TANH:
        EACH_SLOPE(1 - y * y);
    case ACTIVATION_SIGMOID:
        EACH_SLOPE(y * (1 - y));
    case ACTIVATION_AFFINE:
        EACH_SLOPE(alpha);
    case ACTIVATION_LEAKY_RELU:
        EACH_SLOPE(x > 0 ? 1 : alpha);
    case ACTIVATION_THRESHOLDED_RELU:
        EACH_SLOPE(x > alpha ? 1.0F : 0);
    case ACTIVATION_SCALED_TANH:
        EACH_SLOPE(beta * (alpha - y * vector_tanh(beta * x)));
    case ACTIVATION_HARD_SIGMOID:
        EACH_SLOPE(y > 0 && y < 1 ? alpha : 0);
    case ACTIVATION_ELU:
        EACH_SLOPE(x > 0 ? 1 : y + alpha);
    case ACTIVATION_SOFTSIGN:
        EACH_SLOPE(1 / ((1 + fabsf(x)) * (1 + fabsf(x))));
    case ACTIVATION_SOFTPLUS:
        EACH_SLOPE(vector_sigmoid(x));
    }
}
