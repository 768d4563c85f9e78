// Samples that are stacked in one set of arrays, for a model whose batch size is fixed. They are
// joined along axis 0, as by numpy.concatenate, or along a new axis before it, as by numpy.stack.
#pragma once

#include "data/data.h"

typedef struct {
    NamedTensors arrays;
    int64_t count;      // of samples; 0 if the arrays are a sample as they are
    int64_t batch_size; // of the first input that is stacked
    bool has_new_axis;  // in the same
    Shape *parts;       // by array: what one sample has of it
} Stack;

// Judges by the shapes alone, and fails if the rows do not come out even. Shapes that fit the model
// in no way are left for bind_inputs() to refuse.
Stack stack_new(Arena *arena, NamedTensors arrays, const Wanted *wanted);
// Whether the array has a new axis before the shape that is declared for it.
bool has_new_axis(const Declaration *declared, const Shape *shape);

// A view of one sample.
NamedTensors stack_sample(Arena *arena, const Stack *stack, int64_t i);
// Where it lies: "row 5" or "rows 4 to 7".
const char *stack_place(Arena *arena, int64_t rows_each, int64_t i);
int64_t stack_rows_each(const Stack *stack);
// Tells the user how the arrays are divided.
const char *stack_text(Arena *arena, const Stack *stack);

// The outputs of a stack's samples, stacked as the inputs were. Those without an axis for the batch
// get a new one.
typedef struct {
    Arena *arena;
    const Stack *stack;
    int64_t capacity, count; // in samples
    NamedTensors outputs;
    Shape *parts;
} StackedOutputs;

// Copies the next sample's outputs.
void stacked_outputs_add(StackedOutputs *stacked, NamedTensors outputs);
