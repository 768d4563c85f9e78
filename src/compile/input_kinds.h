// What a model's inputs are, by what the graph does with them, and else by exporters' names.
#pragma once

#include "ir/ir.h"

typedef enum {
    INPUT_PLAIN,     // features of about unit size, or integers of which nothing is known
    INPUT_SETTINGS,  // a few floats, such as a speed or a temperature
    INPUT_EMBEDDING, // one long vector for each row of a batch, such as a speaker's
    INPUT_IMAGE,
    INPUT_AUDIO,
    INPUT_IDS,       // of a table's rows
    INPUT_POSITIONS, // or times
    INPUT_MASK,
    INPUT_LENGTHS, // of the padded sequences in another input
} InputKind;

enum { LOUD_ROWS = 4 };

typedef struct {
    InputKind kind;
    int64_t lowest, highest; // of ids
    // The ids of the rows with the largest elements, as special tokens often have. Loudest first.
    int64_t loud[LOUD_ROWS];
    int channel_axis; // of an image
} InputUse;

// One for each input of the graph.
const InputUse *find_input_uses(Arena *arena, const Graph *graph);
// The kind alone, for which no weight is read.
InputKind input_kind(const Declaration *input);
