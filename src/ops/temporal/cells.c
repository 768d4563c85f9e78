// RNN, GRU and LSTM: the formulas of one time step. recurrent.c does the rest.
#include <math.h>

#include "base/vectorize.h"
#include "ops/temporal/recurrent.h"

#define RECURRENT_OP                                                                               \
    .traits = OP_MULTIPLIES, .precision = CLASS_ALLOW, .bias_inputs = INPUT(3),                    \
    .shape = shape_recurrent, .run = run_recurrent,                                                \
    .factor_inputs = INPUT(RECURRENT_W) | INPUT(RECURRENT_R),                                      \
    .types = ONLY(DTYPE_F32) | ONLY(DTYPE_I32)

static float *gate(const Step *step, int64_t row, int64_t number) {
    return step->gates + row * step->gates_stride + number * step->size;
}

static void activate_gates(const Step *step, int activation, float *first, int64_t count) {
    activate(step->activations[activation], step->clip, first, count * step->size);
}

VECTORIZED static void multiply(float *restrict to, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = a[i] * b[i];
}

VECTORIZED static void add_product(float *restrict to, const float *a, const float *b,
                                   int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += a[i] * b[i];
}

// ---- RNN

static void step_rnn(const Step *step) {
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, 0, 1);
    for (int64_t row = 0; row < step->rows; row++)
        memcpy(step->next_hidden + row * step->size, gate(step, row, 0),
               (size_t)step->size * sizeof(float));
    activate_gates(step, 0, step->next_hidden, step->rows);
}

static const Cell RNN = {.gate_count = 1,
                         .activation_count = 1,
                         .default_activations = {ACTIVATION_TANH},
                         .step = step_rnn};

const OpDef op_RNN = {"RNN", RECURRENT_OP};

// ---- GRU

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_GATES };

// The reset gate scales the state before its product with R.
static void reset_state(const Step *step, float *spare) {
    int64_t size = step->size;
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, GRU_UPDATE, 2);
    for (int64_t row = 0; row < step->rows; row++) {
        activate_gates(step, 0, gate(step, row, GRU_UPDATE), 2);
        multiply(spare + row * size, gate(step, row, GRU_RESET), step->hidden + row * size, size);
    }
    step_add_recurrence(step, gate(step, 0, GRU_CANDIDATE), step->gates_stride, spare,
                        GRU_CANDIDATE, 1);
}

// It scales that product, so one serves all gates while the candidate's first term waits aside.
static void reset_product(const Step *step, float *spare) {
    int64_t size = step->size;
    for (int64_t row = 0; row < step->rows; row++) {
        memcpy(spare + row * size, gate(step, row, GRU_CANDIDATE), (size_t)size * sizeof *spare);
        memset(gate(step, row, GRU_CANDIDATE), 0, (size_t)size * sizeof *spare);
    }
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, 0, GRU_GATES);
    for (int64_t row = 0; row < step->rows; row++) {
        activate_gates(step, 0, gate(step, row, GRU_UPDATE), 2);
        add_product(spare + row * size, gate(step, row, GRU_RESET), gate(step, row, GRU_CANDIDATE),
                    size);
        memcpy(gate(step, row, GRU_CANDIDATE), spare + row * size, (size_t)size * sizeof *spare);
    }
}

VECTORIZED static void step_gru(const Step *step) {
    int64_t size = step->size;
    (step->is_variant ? reset_product : reset_state)(step, step->next_hidden);
    for (int64_t row = 0; row < step->rows; row++) {
        const float *update = gate(step, row, GRU_UPDATE), *hidden = step->hidden + row * size;
        float *candidate = gate(step, row, GRU_CANDIDATE), *next = step->next_hidden + row * size;
        activate_gates(step, 1, candidate, 1);
        for (int64_t i = 0; i < size; i++)
            next[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
    }
}

static const Cell GRU = {.gate_count = GRU_GATES,
                         .activation_count = 2,
                         .default_activations = {ACTIVATION_SIGMOID, ACTIVATION_TANH},
                         .variant_attribute = "linear_before_reset",
                         .step = step_gru};

const OpDef op_GRU = {"GRU", RECURRENT_OP};

// ---- LSTM

enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_GATES };

static const float *open_gate(const Step *step, int64_t row, int64_t number, const float *memory) {
    float *values = gate(step, row, number);
    if (step->peepholes)
        add_product(values, step->peepholes + number * step->size, memory, step->size);
    activate_gates(step, 0, values, 1);
    return values;
}

VECTORIZED static void step_lstm(const Step *step) {
    int64_t size = step->size;
    bool couples_gates = step->is_variant;
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, 0, LSTM_GATES);
    for (int64_t row = 0; row < step->rows; row++) {
        const float *memory = step->memory + row * size;
        const float *input = open_gate(step, row, LSTM_INPUT, memory);
        const float *forget = open_gate(step, row, LSTM_FORGET, memory);
        float *candidate = gate(step, row, LSTM_CANDIDATE), *next = step->next_memory + row * size;
        activate_gates(step, 1, candidate, 1);
        for (int64_t i = 0; i < size; i++) {
            float kept = couples_gates ? 1 - input[i] : forget[i];
            next[i] = kept * memory[i] + input[i] * candidate[i];
        }

        // `clip` limits the gates and not the memory, as in onnxruntime.
        float *squashed = memcpy(candidate, next, (size_t)size * sizeof *next);
        activate(step->activations[2], INFINITY, squashed, size);
        multiply(step->next_hidden + row * size, open_gate(step, row, LSTM_OUTPUT, next), squashed,
                 size);
    }
}

static const Cell LSTM = {
    .gate_count = LSTM_GATES,
    .activation_count = 3,
    .default_activations = {ACTIVATION_SIGMOID, ACTIVATION_TANH, ACTIVATION_TANH},
    .has_memory = true,
    .variant_attribute = "input_forget",
    .step = step_lstm};

const OpDef op_LSTM = {"LSTM", RECURRENT_OP};

const Cell *cell_of(const Node *node) {
    return node_is(node, "LSTM")  ? &LSTM
           : node_is(node, "GRU") ? &GRU
           : node_is(node, "RNN") ? &RNN
                                  : NULL;
}
