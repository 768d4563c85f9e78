// RNN, GRU and LSTM: the formulas of one time step, forward and back. recurrent.c and
// recurrent_backward.c do the rest.
#include <math.h>

#include "base/vectorize.h"
#include "ops/temporal/recurrent.h"

#define RECURRENT_OP                                                                               \
    .traits = OP_MULTIPLIES, .precision = CLASS_ALLOW, .bias_inputs = INPUT(3),                    \
    .shape = shape_recurrent, .run = run_recurrent,                                                \
    .factor_inputs = INPUT(RECURRENT_W) | INPUT(RECURRENT_R),                                      \
    .types = ONLY(DTYPE_F32) | ONLY(DTYPE_I32), .gradient = recurrent_gradient

// On the tape, the numbers after the last gate's are those of the states.
static float *gate(const Step *step, int64_t row, int64_t number) {
    return step->gates + row * step->gates_stride + number * step->size;
}

static float *opened(const Step *step, int64_t row, int64_t number) {
    return step->opened + (number * step->rows + row) * step->size;
}

static const float *open_gate(const Step *step, int activation, int64_t row, int64_t number) {
    activate(step->activations[activation], step->clip, gate(step, row, number),
             opened(step, row, number), step->size);
    return opened(step, row, number);
}

static float *gate_gradient(const BackStep *back, int64_t row, int64_t number) {
    return back->gates + row * back->gates_stride + number * back->step.size;
}

// Takes the gradient of an opened gate back through its activation.
static void close_gate(const BackStep *back, int activation, int64_t row, int64_t number) {
    const Step *step = &back->step;
    activate_backward(step->activations[activation], step->clip, gate(step, row, number),
                      opened(step, row, number), gate_gradient(back, row, number), step->size);
}

static void copy(float *to, const float *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

static void clear(float *values, int64_t count) {
    memset(values, 0, (size_t)count * sizeof *values);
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
        activate(step->activations[0], step->clip, gate(step, row, 0),
                 step->next_hidden + row * step->size, step->size);
}

static void step_back_rnn(const BackStep *back) {
    const Step *step = &back->step;
    for (int64_t row = 0; row < step->rows; row++) {
        open_gate(step, 0, row, 0);
        copy(gate_gradient(back, row, 0), back->hidden + row * step->size, step->size);
        close_gate(back, 0, row, 0);
    }
    clear(back->hidden, step->rows * step->size);
    step_back_recurrence(back, back->hidden, back->gates, 0, 1);
}

static const Cell RNN = {.gate_count = 1,
                         .activation_count = 1,
                         .default_activations = {ACTIVATION_TANH},
                         .step = step_rnn,
                         .step_back = step_back_rnn};

const OpDef op_RNN = {"RNN", RECURRENT_OP};

// ---- GRU

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_GATES };
enum { GRU_TAPED_HIDDEN = GRU_GATES, GRU_TAPED_ASIDE };

// The reset gate scales the state before its product with R.
static void reset_state(const Step *step) {
    int64_t size = step->size;
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, GRU_UPDATE, 2);
    for (int64_t row = 0; row < step->rows; row++)
        multiply(step->aside + row * size, open_gate(step, 0, row, GRU_RESET),
                 step->hidden + row * size, size);
    step_add_recurrence(step, gate(step, 0, GRU_CANDIDATE), step->gates_stride, step->aside,
                        GRU_CANDIDATE, 1);
}

// It scales that product, so one serves all gates while the candidate's first term waits.
static void reset_product(const Step *step) {
    int64_t size = step->size;
    for (int64_t row = 0; row < step->rows; row++) {
        copy(opened(step, row, GRU_CANDIDATE), gate(step, row, GRU_CANDIDATE), size);
        clear(gate(step, row, GRU_CANDIDATE), size);
    }
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, 0, GRU_GATES);
    for (int64_t row = 0; row < step->rows; row++) {
        float *candidate = gate(step, row, GRU_CANDIDATE), *product = step->aside + row * size;
        copy(product, candidate, size);
        copy(candidate, opened(step, row, GRU_CANDIDATE), size);
        add_product(candidate, open_gate(step, 0, row, GRU_RESET), product, size);
    }
}

VECTORIZED static void step_gru(const Step *step) {
    int64_t size = step->size;
    (step->is_variant ? reset_product : reset_state)(step);
    for (int64_t row = 0; row < step->rows; row++) {
        const float *update = open_gate(step, 0, row, GRU_UPDATE);
        const float *candidate = open_gate(step, 1, row, GRU_CANDIDATE);
        const float *hidden = step->hidden + row * size;
        float *next = step->next_hidden + row * size;
        for (int64_t i = 0; i < size; i++)
            next[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
    }
}

static void reset_state_back(const BackStep *back) {
    const Step *step = &back->step;
    int64_t size = step->size;
    clear(back->spare, step->rows * size);
    step_back_recurrence(back, back->spare, gate_gradient(back, 0, GRU_CANDIDATE), GRU_CANDIDATE,
                         1);
    for (int64_t row = 0; row < step->rows; row++) {
        const float *of_scaled = back->spare + row * size;
        multiply(gate_gradient(back, row, GRU_RESET), of_scaled, gate(step, row, GRU_TAPED_HIDDEN),
                 size);
        add_product(back->hidden + row * size, of_scaled, opened(step, row, GRU_RESET), size);
    }
}

static void reset_product_back(const BackStep *back) {
    const Step *step = &back->step;
    for (int64_t row = 0; row < step->rows; row++) {
        const float *of_candidate = gate_gradient(back, row, GRU_CANDIDATE);
        multiply(gate_gradient(back, row, GRU_RESET), of_candidate,
                 gate(step, row, GRU_TAPED_ASIDE), step->size);
        multiply(gate_gradient(back, row, GRU_GATES), of_candidate, opened(step, row, GRU_RESET),
                 step->size);
    }
    step_back_recurrence(back, back->hidden, gate_gradient(back, 0, GRU_GATES), GRU_CANDIDATE, 1);
}

VECTORIZED static void step_back_gru(const BackStep *back) {
    const Step *step = &back->step;
    int64_t size = step->size;
    for (int64_t row = 0; row < step->rows; row++) {
        const float *update = open_gate(step, 0, row, GRU_UPDATE);
        const float *candidate = open_gate(step, 1, row, GRU_CANDIDATE);
        const float *hidden = gate(step, row, GRU_TAPED_HIDDEN);
        float *restrict of_hidden = back->hidden + row * size;
        float *restrict of_update = gate_gradient(back, row, GRU_UPDATE);
        float *restrict of_candidate = gate_gradient(back, row, GRU_CANDIDATE);
#pragma omp simd
        for (int64_t i = 0; i < size; i++) {
            of_update[i] = of_hidden[i] * (hidden[i] - candidate[i]);
            of_candidate[i] = of_hidden[i] * (1 - update[i]);
            of_hidden[i] *= update[i];
        }
        open_gate(step, 0, row, GRU_RESET);
    }
    for (int64_t row = 0; row < step->rows; row++) {
        close_gate(back, 0, row, GRU_UPDATE);
        close_gate(back, 1, row, GRU_CANDIDATE);
    }
    (step->is_variant ? reset_product_back : reset_state_back)(back);
    for (int64_t row = 0; row < step->rows; row++)
        close_gate(back, 0, row, GRU_RESET);
    step_back_recurrence(back, back->hidden, back->gates, GRU_UPDATE, 2);
}

static const Cell GRU = {.gate_count = GRU_GATES,
                         .activation_count = 2,
                         .default_activations = {ACTIVATION_SIGMOID, ACTIVATION_TANH},
                         .variant_attribute = "linear_before_reset",
                         .step = step_gru,
                         .step_back = step_back_gru,
                         .resets = true};

const OpDef op_GRU = {"GRU", RECURRENT_OP};

// ---- LSTM

enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_GATES };
enum { LSTM_TAPED_MEMORY = LSTM_GATES + 1 };

static void peep(const Step *step, int64_t row, int64_t number, const float *memory) {
    if (step->peepholes)
        add_product(gate(step, row, number), step->peepholes + number * step->size, memory,
                    step->size);
}

// Opens the gates that make the next memory, and squashes that.
VECTORIZED static void remember(const Step *step, int64_t row, const float *memory,
                                float *restrict next, float *squashed) {
    const float *input = open_gate(step, 0, row, LSTM_INPUT);
    const float *forget = open_gate(step, 0, row, LSTM_FORGET);
    const float *candidate = open_gate(step, 1, row, LSTM_CANDIDATE);
    bool couples_gates = step->is_variant;
    for (int64_t i = 0, size = step->size; i < size; i++) {
        float kept = couples_gates ? 1 - input[i] : forget[i];
        next[i] = kept * memory[i] + input[i] * candidate[i];
    }
    // `clip` limits the gates and not the memory, as in onnxruntime.
    activate(step->activations[2], INFINITY, next, squashed, step->size);
}

static void step_lstm(const Step *step) {
    int64_t size = step->size;
    step_add_recurrence(step, step->gates, step->gates_stride, step->hidden, 0, LSTM_GATES);
    for (int64_t row = 0; row < step->rows; row++) {
        const float *memory = step->memory + row * size;
        float *next = step->next_memory + row * size, *squashed = step->aside;
        peep(step, row, LSTM_INPUT, memory);
        peep(step, row, LSTM_FORGET, memory);
        remember(step, row, memory, next, squashed);
        peep(step, row, LSTM_OUTPUT, next);
        multiply(step->next_hidden + row * size, open_gate(step, 0, row, LSTM_OUTPUT), squashed,
                 size);
    }
}

// Closes a gate that may have looked at a memory.
static void peep_back(const BackStep *back, int64_t row, int64_t number, const float *memory) {
    const Step *step = &back->step;
    int64_t size = step->size;
    close_gate(back, 0, row, number);
    if (!step->peepholes)
        return;
    const float *of_gate = gate_gradient(back, row, number);
    add_product(back->memory + row * size, of_gate, step->peepholes + number * size, size);
    multiply(gate_gradient(back, row, LSTM_GATES + number), of_gate, memory, size);
}

VECTORIZED static void remember_back(const BackStep *back, int64_t row, const float *memory) {
    const Step *step = &back->step;
    const float *input = opened(step, row, LSTM_INPUT), *forget = opened(step, row, LSTM_FORGET);
    const float *candidate = opened(step, row, LSTM_CANDIDATE);
    float *of_input = gate_gradient(back, row, LSTM_INPUT);
    float *of_forget = gate_gradient(back, row, LSTM_FORGET);
    float *of_candidate = gate_gradient(back, row, LSTM_CANDIDATE);
    int64_t size = step->size;
    float *of_memory = back->memory + row * size;
    bool couples_gates = step->is_variant;
#pragma omp simd
    for (int64_t i = 0; i < size; i++) {
        float of_kept = of_memory[i] * memory[i];
        of_input[i] = of_memory[i] * candidate[i] - (couples_gates ? of_kept : 0);
        of_forget[i] = couples_gates ? 0 : of_kept;
        of_candidate[i] = of_memory[i] * input[i];
        of_memory[i] *= couples_gates ? 1 - input[i] : forget[i];
    }
}

VECTORIZED static void add(float *restrict to, const float *terms, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += terms[i];
}

static void step_back_lstm(const BackStep *back) {
    const Step *step = &back->step;
    int64_t size = step->size;
    float *next = step->next_memory, *squashed = step->aside, *of_squashed = back->spare;
    for (int64_t row = 0; row < step->rows; row++) {
        const float *memory = gate(step, row, LSTM_TAPED_MEMORY);
        const float *of_hidden = back->hidden + row * size;
        remember(step, row, memory, next, squashed);
        multiply(of_squashed, of_hidden, open_gate(step, 0, row, LSTM_OUTPUT), size);
        activate_backward(step->activations[2], INFINITY, next, squashed, of_squashed, size);
        add(back->memory + row * size, of_squashed, size);
        multiply(gate_gradient(back, row, LSTM_OUTPUT), of_hidden, squashed, size);
        peep_back(back, row, LSTM_OUTPUT, next);
        remember_back(back, row, memory);
        close_gate(back, 1, row, LSTM_CANDIDATE);
        peep_back(back, row, LSTM_INPUT, memory);
        peep_back(back, row, LSTM_FORGET, memory);
    }
    clear(back->hidden, step->rows * size);
    step_back_recurrence(back, back->hidden, back->gates, 0, LSTM_GATES);
}

static const Cell LSTM = {
    .gate_count = LSTM_GATES,
    .activation_count = 3,
    .default_activations = {ACTIVATION_SIGMOID, ACTIVATION_TANH, ACTIVATION_TANH},
    .has_memory = true,
    .variant_attribute = "input_forget",
    .step = step_lstm,
    .step_back = step_back_lstm};

const OpDef op_LSTM = {"LSTM", RECURRENT_OP};

const OpDef op_TapedRecurrent = {AMPC_OP("TapedRecurrent", "AAAacaaa", "aaaD"), RECURRENT_OP};

const Cell *cell_named(const char *op_type) {
    return same(op_type, "LSTM")  ? &LSTM
           : same(op_type, "GRU") ? &GRU
           : same(op_type, "RNN") ? &RNN
                                  : NULL;
}

const Cell *cell_of(const Node *node) {
    if (node->def == &op_TapedRecurrent)
        return cell_named(attr_string(node, "form", ""));
    return node_is(node, node->op_type) ? cell_named(node->op_type) : NULL;
}
