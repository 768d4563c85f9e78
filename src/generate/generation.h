// The loop that feeds a decoder its own tokens.
#pragma once

#include <jansson.h>

#include "generate/feed.h"

typedef struct {
    int64_t tokens; // that went through the model
    double seconds;
} Effort;

struct ampc_generation {
    Arena *arena;
    ampc_options options; // for its steps
    ampc_state *state;
    Feeder feeder;
    const char *logits;
    uint64_t context; // for its state; 0 if it has no inputs of the caller's
    IdList ids;       // the prompt's, and then the new ones
    size_t prompt_count;
    const char *end; // why it has ended; null until then
    Effort prompt, rest;
    int64_t calls, recorded, last_number; // of the samples in the folder
};

// It holds the state. `inputs` are those that cannot be made from ids. Free its arena to end it.
ampc_generation *generation_new(ampc_state *state, Ids prompt, NamedTensors inputs,
                                const ampc_options *options);
int64_t generation_next(ampc_generation *generation); // negative after the last
json_t *generation_report(Arena *arena, const ampc_generation *generation);
