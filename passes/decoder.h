// Recognising a decoder with a key/value cache, whose sizes depend on each other although their
// names may not say so. It goes by the graph where that tells, and else by exporters' names.
#pragma once

#include "ir/ir.h"

// An axis of one of the graph's inputs.
typedef struct {
    size_t input;
    int axis;
} InputAxis;
typedef VEC(InputAxis) InputAxes;

typedef struct {
    InputAxes pasts;   // the lengths of the cache; there are none unless it is a decoder
    InputAxes tokens;  // the number of new tokens: of their ids first, and of their positions
    InputAxes totals;  // which cover both, as an attention mask does
    InputAxes encoded; // the encoder's length, in its result, its mask and the cache of those
    InputAxes batches; // those that are free
    const Value *cache_switch; // of a merged decoder: whether to read the cache; may be null
    bool appends; // the graph is seen to append to the cache, which so has no fixed capacity
} Decoder;

Decoder find_decoder(Arena *arena, const Graph *graph);

typedef struct {
    int axis;        // that counts its tokens; negative if the input is no cache
    bool appends;    // the graph is seen to append to it
    bool is_encoded; // the tokens are an encoder's
} CacheAxis;
CacheAxis cache_axis_of(const Declaration *input);

// Both are null if there is none.
const Declaration *find_cache_switch(const Graph *graph);
// The output of that name, or else the first of floats that is no cache.
const Declaration *find_logits(const Graph *graph);
const Declaration *require_logits(const Graph *graph);
// Among outputs by name, the one that has "present" where this input has "past"; else null.
const Declaration *find_present(Arena *arena, const Map *outputs, const char *name);

// The inputs that follow from a row of token ids.
typedef enum {
    MADE_NOT,
    MADE_IDS,
    MADE_MASK,
    MADE_POSITIONS,
    MADE_LAST_POSITION, // these two are GroupQueryAttention's
    MADE_TOTAL,
    MADE_ONE, // the number of positions to give logits for
} Made;

// Whether the input is one of those, by its name, type and rank.
Made made_as(const Declaration *input);
// Several inputs could be the ids, as a table of integers is all that shows them. This keeps the
// likeliest in `made`, which is by input, and returns it. Null if there is none.
const Declaration *choose_ids(const Graph *graph, Made *made);
