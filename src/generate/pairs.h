// Which of a model's outputs come back as its inputs.
#pragma once

#include "compile/session.h"

typedef struct {
    size_t input, output; // of the prepared graph
    int axis;             // of its tokens; negative if it is no cache
    bool appends;         // the graph is seen to append to it, so it can be cut back
    bool is_encoded;      // it is made from an encoder's result, and only once
    bool counts_tokens;   // it is the decoder's own, and no buffer of fixed size
    DType in_place; // the type that attention would have it in; unset unless it can grow there
} Pair;
typedef VEC(Pair) Pairs;

// Those that the options name, and those whose names differ as "past" and "present" do.
Pairs find_pairs(Arena *arena, const ampc_session *session, const GenerateOptions *options);

// Of an input's first value: no tokens, and the sizes that the model or the given inputs tell.
Shape first_shape(const ampc_session *session, const Pair *pair, const RunRequest *request);
