// The driver that RNN, GRU and LSTM share. It sees to shapes, directions, layouts and sequence
// lengths, and multiplies all inputs by W at once. A cell supplies the formulas of one time step.
#pragma once

#include "ops/linear/matrix.h"
#include "ops/op.h"
#include "ops/temporal/activation.h"

enum { MAX_CELL_ACTIVATIONS = 3 };

enum { RECURRENT_W = 1, RECURRENT_R };

// W or R: a matrix for each gate of each direction, which a backend may have packed.
typedef struct GateWeights {
    // The product has no b. Its columns are those of whole gates, from `first` on. `turn` counts
    // the products by these weights so far.
    void (*multiply)(const struct GateWeights *weights, int64_t first, const Product *product,
                     int64_t turn);
} GateWeights;

// One time step of some samples, in one direction. Arrays have a row for each sample.
typedef struct {
    int64_t rows, size; // `size` is that of one gate, and of a state
    float *gates;       // x W + Wb at first; the cell leaves there what it activates
    int64_t gates_stride;
    const float *hidden, *memory; // the states; only an LSTM has the second
    float *next_hidden, *next_memory;
    float *opened; // room for the activated gates
    float *aside;  // room for a state. A GRU leaves there its reset state, or the product to reset

    const Activation *activations;
    float clip;
    bool is_variant;        // the cell's `variant_attribute` is set
    const float *peepholes; // may be null
    const GateWeights *r;
    int64_t first_gate; // the direction's
    int64_t turn;
    const float *r_bias;
} Step;

// The same step on the way back.
typedef struct {
    Step step; // its states are unset: they follow its gates on the tape
    const Multiplier *multiplier;
    Matrix r; // [all gates, size]
    // The gradients of the next states, which the cell turns into those of its states.
    float *hidden, *memory;
    // For the cell to fill: the gradients of the gates, and then what `Cell` says.
    float *gates;
    int64_t gates_stride;
    float *spare; // as large as a state
} BackStep;

typedef struct {
    int64_t gate_count;
    size_t activation_count;
    ActivationKind default_activations[MAX_CELL_ACTIVATIONS];
    bool has_memory;
    const char *variant_attribute; // may be null
    void (*step)(const Step *step);
    // After the gates' gradients, a GRU that scales a product writes the gradient of that. An LSTM
    // with peepholes writes their gradients.
    void (*step_back)(const BackStep *back);
    bool resets; // a gate scales the last gate's product with R, or the state before it
} Cell;

// A row of the tape has a step's gates, the hidden state before it, and then the memory before it
// or what the cell put aside.
static inline int64_t tape_width(const Cell *cell, int64_t size) {
    return (cell->gate_count + 1 + (cell->has_memory || cell->resets)) * size;
}

// The operator that the attribute `form` names, with the tape as a fourth output.
extern const OpDef op_TapedRecurrent;

const Cell *cell_named(const char *op_type);
const Cell *cell_of(const Node *node); // null for another operator
void recurrent_gradient(struct Backward *b);
void shape_recurrent(const OpCall *call);
void run_recurrent(const OpCall *call);
// The same, without reading the elements of W and R.
void run_recurrent_with(const OpCall *call, const GateWeights *w, const GateWeights *r);

// to += state R + Rb, for `count` gates from `first` on.
void step_add_recurrence(const Step *step, float *to, int64_t to_stride, const float *state,
                         int64_t first, int64_t count);
// to += gradient R, for as many gates.
void step_back_recurrence(const BackStep *back, float *to, const float *gradient, int64_t first,
                          int64_t count);
