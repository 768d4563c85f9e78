// The inputs that a decoder needs beside its state, made from token ids.
#pragma once

#include "generate/state.h"
#include "passes/decoder.h"

typedef struct {
    const ampc_state *state;
    Made *made;                     // by input
    NamedTensors others;            // the caller's, which the state and the feeder do not give
    NamedTensors firsts;            // the caller's first values of a recurrent state
    int64_t most_first, most_later; // tokens in a first call, and in one that has a past
} Feeder;

// Takes what it needs of the inputs, as copies. Fails if the model needs another.
Feeder feeder_new(Arena *arena, const ampc_state *state, NamedTensors inputs,
                  const ampc_options *options);
// For `count` tokens after `past` earlier ones.
NamedTensors feeder_inputs(Arena *arena, const Feeder *feeder, const int64_t *ids, int64_t count,
                           int64_t past);
