// Holds a backend's kernel against the reference kernel, on one node. Most operands are small
// integers, whose products and sums are exact in any order and in half types too.
#pragma once

#include "runtime/backend.h"

typedef struct {
    Arena *arena;
    uint64_t state;
} Dice;

int64_t roll(Dice *dice, int64_t sides);
#define PICK(dice, ...)                                                                            \
    ((const int64_t[]){__VA_ARGS__})[roll(dice, COUNT_OF(((const int64_t[]){__VA_ARGS__})))]
float *random_floats(Dice *dice, int64_t count);

typedef struct {
    Dice *dice;
    Node *node;
    Tensor tensors[2 * OP_PORTS]; // by value id
    double tolerance;             // relative to the largest result; 0 where all is exact
    double slack;                 // an error that is allowed whatever the results are
} Trial;

// A node without inputs, whose first result has that type.
Trial *trial_new(Dice *dice, const OpDef *def, DType result);
// Gives it random elements.
Tensor *trial_input(Trial *trial, size_t i, DType dtype, Shape shape, bool is_constant);
// Makes an input a constant that is held as codes, of a random type and granularity.
void trial_quantize(Trial *trial, size_t i);
// The trial of one of the nodes that the node's gradient rule adds, or null: that for the input.
Trial *trial_of_gradient(const Trial *trial, size_t input);

// A backend as a session has it.
typedef struct {
    const Backend *backend;
    void *state;
    PackedWeights *weights;
} Contender;

Contender contender_new(Arena *arena, const Backend *backend);
// Returns the name of the kernel that passed, or null if the backend declined.
const char *trial_run(const Trial *trial, const Contender *contender, DType arithmetic);
