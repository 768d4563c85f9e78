#include "passes/precision/min_cut.h"

#include "base/budget.h"

#include <string.h>

// Edges come in pairs, so that an edge's reverse is at its index ^ 1. Index 0 means none.
typedef struct {
    Vertex to;
    uint32_t next;
    int32_t room;
} Edge;

struct Network {
    Arena *arena;
    VEC(Edge) edges;
    VEC(uint32_t) first_edge;
    uint32_t *level;   // 1 for the source, 0 if unreached
    uint32_t *untried; // each vertex's first edge that may still lead to the sink
    uint32_t *stack;   // the search's queue of vertices, or its path of edges
};

Vertex network_add_vertex(Network *network) {
    PUSH(network->arena, network->first_edge, 0);
    return (Vertex)network->first_edge.count - 1;
}

Network *network_new(Arena *arena) {
    Network *network = NEW(arena, Network);
    network->arena = arena;
    for (int i = 0; i < 2; i++) {
        network_add_vertex(network);
        PUSH(arena, network->edges, (Edge){0});
    }
    return network;
}

static void add_edge(Network *network, Vertex from, Vertex to, int32_t room) {
    PUSH(network->arena, network->edges, (Edge){to, network->first_edge.items[from], room});
    network->first_edge.items[from] = (uint32_t)network->edges.count - 1;
}

void network_connect(Network *network, Vertex from, Vertex to, int32_t capacity) {
    add_edge(network, from, to, capacity);
    add_edge(network, to, from, 0);
}

// Returns whether the sink can still be reached.
static bool assign_levels(Network *network) {
    const Edge *edges = network->edges.items;
    uint32_t *level = network->level, *queue = network->stack;
    memset(level, 0, network->first_edge.count * sizeof *level);
    size_t queued = 0;
    level[queue[queued++] = SOURCE] = 1;
    for (size_t next = 0; next < queued; next++)
        for (uint32_t e = network->first_edge.items[queue[next]]; e; e = edges[e].next)
            if (edges[e].room > 0 && !level[edges[e].to])
                level[queue[queued++] = edges[e].to] = level[queue[next]] + 1;
    return level[SINK] != 0;
}

static void push_along(Edge *edges, const uint32_t *path, size_t length) {
    int32_t flow = UNCUTTABLE;
    for (size_t i = 0; i < length; i++)
        flow = MIN(flow, edges[path[i]].room);
    for (size_t i = 0; i < length; i++) {
        edges[path[i]].room -= flow;
        edges[path[i] ^ 1].room += flow;
    }
}

// Saturates every shortest path. The search keeps its own stack, as paths can be very long.
static void push_blocking_flow(Network *network) {
    Edge *edges = network->edges.items;
    uint32_t *untried = network->untried, *path = network->stack;
    memcpy(untried, network->first_edge.items, network->first_edge.count * sizeof *untried);
    for (size_t length = 0;;) {
        Vertex at = length ? edges[path[length - 1]].to : SOURCE;
        uint32_t e = untried[at];
        if (at == SINK) {
            push_along(edges, path, length);
            length = 0;
        } else if (!e && length == 0) {
            return;
        } else if (!e) {
            network->level[at] = 0; // a dead end
            length--;
        } else if (edges[e].room > 0 && network->level[edges[e].to] == network->level[at] + 1) {
            path[length++] = e;
        } else {
            untried[at] = edges[e].next;
        }
    }
}

const bool *network_cut(Network *network) {
    size_t count = network->first_edge.count;
    network->level = NEW_ARRAY(network->arena, uint32_t, count);
    network->untried = NEW_ARRAY(network->arena, uint32_t, count);
    network->stack = NEW_ARRAY(network->arena, uint32_t, count);
    while (assign_levels(network)) {
        budget_check();
        push_blocking_flow(network);
    }
    bool *reached = NEW_ARRAY(network->arena, bool, count);
    for (size_t i = 0; i < count; i++)
        reached[i] = network->level[i] != 0;
    return reached;
}
