// The weights that a run has to show: its best if it keeps those, and else its latest.
#pragma once

#include "train/trainer.h"

// From the name of each trained weight and statistic to its fp32 elements, which it borrows.
Map result_weights(Arena *arena, const ampc_trainer *trainer);
// A weight's elements as fp32, from the model if it is not trained. Only a matrix is transposed.
float *result_copy(Arena *arena, const Map *results, const Value *weight, bool is_transposed);
