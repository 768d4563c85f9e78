// How values pass into and out of the subgraphs of each control-flow operator. Each function
// fails if the node and its subgraphs disagree on their number.
#pragma once

#include "ops/op.h"

void if_channels(Arena *arena, const Node *node, Channels *channels);
void loop_channels(Arena *arena, const Node *node, Channels *channels);
void scan_channels(Arena *arena, const Node *node, Channels *channels);
void sequence_map_channels(Arena *arena, const Node *node, Channels *channels);
