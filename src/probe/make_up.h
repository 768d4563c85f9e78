// Inputs that fit a model, the same each time.
#pragma once

#include "compile/input_kinds.h"
#include "compile/tensors.h"

// For the sizes that a model leaves free.
typedef struct {
    int64_t batch, length;
    int64_t side;    // of an image
    int64_t samples; // of a sound
    bool is_prompt;  // a decoder's cache is empty, if it can then take several tokens
} FreeSizes;

// Samples take these by turns.
typedef enum {
    // Ids as text has them, the low ones more often. Standardised floats, but embeddings of unit
    // length. Padding at the start.
    STYLE_USUAL,
    // The lowest ids, which most special tokens have. Floats from 0 to 1. Padding at the end.
    STYLE_LOW,
    // The highest ids, the loudest, and ids from all over. Standardised floats. No padding.
    STYLE_HIGH,
    STYLES,
} Style;

// Fails if an input cannot be made up. The floats are of about unit size.
NamedTensors make_up_inputs(Arena *arena, const Graph *graph, const InputUse *uses, FreeSizes sizes,
                            int number);

// Where the graph first standardises or scales an input by constants, and those say that it is far
// from unit size, gives it the values that come out of that as the made-up ones are.
void fit_units(const Model *model, const InputUse *uses, NamedTensors inputs);
