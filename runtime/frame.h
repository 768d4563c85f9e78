// The tensors of one run, and a call of each node on them. No graph is entered twice at once, so
// one tensor per value is enough, and a subgraph reads outer values where they are.
//
// A constant has its shape from the start, and gets its data when something first reads it.
#pragma once

#include "ops/op.h"
#include "runtime/cache.h"
#include "runtime/constants.h"
#include "runtime/program.h"

typedef struct {
    Arena *arena;
    Constants *constants;
    Tensor *tensors;  // by value id
    OpCall *calls;    // by node id. Each graph's calls share a scratch arena
    InputSet *loaded; // by node id: the inputs that frame_load() has seen to
    CacheKey key;     // room for looking a kernel up
} Frame;

// Large scratch comes from `buffers`, which must outlast the arena, or be null.
Frame frame_new(Arena *arena, const Model *model, Constants *constants, Recycler *buffers);

// The node's call, as if it were new.
OpCall *frame_call(Frame *frame, const Node *node);

// Between two tokens a decoder's weights push all else out of the caches, and its small steps would
// spend most of their time waiting for memory. A walk through the steps calls this at each of them.
void frame_fetch_ahead(const Frame *frame, const Routine *routine, size_t position);

const Tensor *frame_read(Frame *frame, const Value *value);
// Makes sure that these inputs of the call have data, unless it reads their shapes alone.
void frame_load(Frame *frame, const OpCall *call, InputSet inputs);
