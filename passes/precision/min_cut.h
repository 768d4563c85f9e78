// A minimum s-t cut of a directed graph, by Dinic's algorithm.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

typedef struct Network Network;
typedef uint32_t Vertex;

enum { SOURCE, SINK };
enum { UNCUTTABLE = INT32_MAX / 2 };

Network *network_new(Arena *arena); // with SOURCE and SINK
Vertex network_add_vertex(Network *network);
void network_connect(Network *network, Vertex from, Vertex to, int32_t capacity);

// Says for each vertex whether it is on the source's side. Of all minimum cuts, this is the one
// with the fewest vertices there.
const bool *network_cut(Network *network);
