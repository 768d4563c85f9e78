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
    float *gates;       // x W + Wb at first; the cell may overwrite them
    int64_t gates_stride;
    const float *hidden, *memory; // the states; only an LSTM has the second
    float *next_hidden, *next_memory;

    const Activation *activations;
    float clip;
    bool is_variant;        // the cell's `variant_attribute` is set
    const float *peepholes; // may be null
    const GateWeights *r;
    int64_t first_gate; // the direction's
    int64_t turn;
    const float *r_bias;
} Step;

typedef struct {
    int64_t gate_count;
    size_t activation_count;
    ActivationKind default_activations[MAX_CELL_ACTIVATIONS];
    bool has_memory;
    const char *variant_attribute; // may be null
    void (*step)(const Step *step);
} Cell;

const Cell *cell_of(const Node *node); // null for another operator
void shape_recurrent(const OpCall *call);
void run_recurrent(const OpCall *call);
// The same, without reading the elements of W and R.
void run_recurrent_with(const OpCall *call, const GateWeights *w, const GateWeights *r);

// to += state R + Rb, for `count` gates from `first` on.
void step_add_recurrence(const Step *step, float *to, int64_t to_stride, const float *state,
                         int64_t first, int64_t count);
