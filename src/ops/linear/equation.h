// Einsum's equation, such as "b...ij,bjk->b...ik".
#pragma once

#include "ops/op.h"

// A label names an axis. The letters come first, in ASCII order, then the axes of the ellipsis.
enum { LETTER_COUNT = 52, LABEL_COUNT = LETTER_COUNT + MAX_RANK };

typedef uint64_t LabelSet;
#define LABEL(label) ((LabelSet)1 << (label))

typedef struct {
    int count;
    uint8_t labels[LABEL_COUNT];
} Labels;

LabelSet labels_as_set(const Labels *labels);

// An equation matched with a call's shapes.
typedef struct {
    Labels *inputs, output; // a label per axis
    int64_t sizes[LABEL_COUNT];
} Equation;

// Fails if the equation is malformed or does not fit the inputs.
Equation equation_of(const OpCall *call);

// What can be told without shapes: the most inputs that share a letter which is summed over.
int equation_most_summed(const char *text);
