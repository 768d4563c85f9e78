// The noise of fp32 itself. Two right runtimes differ in the last bits of most results, and a
// chaotic model makes that visible in its outputs.
#pragma once

#include "runtime/executor.h"

// By value id: whether it depends on the elements of a float input or on a layer. Other floats,
// such as the arithmetic on sizes and positions, come out the same everywhere.
const bool *find_inexact_values(Arena *arena, const Model *model);

// A watcher that rounds those values to three bits fewer than fp32 has, where they are computed.
Watcher nudger_new(Arena *arena, const Model *prepared);
