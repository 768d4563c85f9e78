// The tensors of a running model. No graph is entered twice at once, so one tensor per value is
// enough, and a subgraph reads outer values where they are.
//
// A constant has its shape from the start, and gets its data when something first reads it. So a
// weight that the backend has packed is never resident a second time.
#pragma once

#include "ops/op.h"

typedef struct {
    Arena *arena;
    Tensor *tensors;  // by value id
    Tensor **widened; // by value id: half weights as fp32, for nodes that the backend declined
} Frame;

Frame frame_new(Arena *arena, const Model *model);

const Tensor *frame_read(Frame *frame, const Value *value);
// Makes sure that these inputs of the call have data.
void frame_load(Frame *frame, const OpCall *call, InputSet inputs);
// Makes sure that the call's inputs are as its portable kernel needs them.
void frame_load_portable(Frame *frame, const OpCall *call);
