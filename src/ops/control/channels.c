#include "ops/control/channels.h"

#include <inttypes.h>

#include "ir/schema.h"

// IR version 3 lists a subgraph's initializers as inputs, after the real ones.
static size_t bound_inputs(const Graph *graph, size_t expected) {
    size_t count = graph->inputs.count;
    while (count > expected && graph->inputs.items[count - 1].value->initializer)
        count--;
    return count;
}

static Graph *subgraph(const Node *node, const char *name, size_t inputs, size_t outputs) {
    Graph *graph = attr_graph(node, name);
    if (bound_inputs(graph, inputs) != inputs || graph->results->input_count != outputs)
        fail("its %s has %zu inputs and %zu outputs, but needs %zu and %zu", name,
             graph->inputs.count, graph->results->input_count, inputs, outputs);
    return graph;
}

void if_channels(Arena *arena, const Node *node, Channels *channels) {
    Use *then = subgraph(node, "then_branch", 0, node->output_count)->results->inputs;
    Use *otherwise = subgraph(node, "else_branch", 0, node->output_count)->results->inputs;
    for (size_t i = 0; i < node->output_count; i++)
        PUSH(arena, *channels,
             (Channel){.inner_outputs = {&then[i], &otherwise[i]},
                       .outer_output = node->outputs[i]});
}

// Lists that line up: `carried` values go round the loop, and the rest go only in or only out.
typedef struct {
    Use *outer_inputs, *inner_outputs;
    const Declaration *inner_inputs;
    size_t input_count, carried;
} Boundary;

static void add_channels(Arena *arena, const Node *node, Boundary boundary, Channels *channels) {
    if (boundary.carried > node->output_count)
        fail("it carries %zu values, but has %zu outputs", boundary.carried, node->output_count);
    size_t first = channels->count;
    for (size_t i = 0; i < boundary.input_count; i++)
        PUSH(arena, *channels,
             (Channel){.outer_input = &boundary.outer_inputs[i],
                       .inner_input = boundary.inner_inputs[i].value});
    for (size_t i = 0; i < node->output_count; i++) {
        if (i >= boundary.carried)
            PUSH(arena, *channels, (Channel){0});
        Channel *channel = &channels->items[i < boundary.carried ? first + i : channels->count - 1];
        channel->inner_outputs[0] = &boundary.inner_outputs[i];
        channel->outer_output = node->outputs[i];
    }
}

void loop_channels(Arena *arena, const Node *node, Channels *channels) {
    size_t header = MIN(node->input_count, 2), carried = node->input_count - header;
    const Graph *body = subgraph(node, "body", 2 + carried, 1 + node->output_count);
    Boundary boundary = {node->inputs + header, body->results->inputs + 1, body->inputs.items + 2,
                         carried, carried};
    add_channels(arena, node, boundary, channels);
}

void scan_channels(Arena *arena, const Node *node, Channels *channels) {
    size_t header = node->schema->since == 8; // which starts with the sequence lengths
    size_t count = node->input_count - header;
    int64_t scanned = attr_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || (size_t)scanned > count)
        fail("num_scan_inputs is %" PRId64 ", with %zu inputs", scanned, count);
    const Graph *body = subgraph(node, "body", count, node->output_count);
    Boundary boundary = {node->inputs + header, body->results->inputs, body->inputs.items, count,
                         count - (size_t)scanned};
    add_channels(arena, node, boundary, channels);
}

void sequence_map_channels(Arena *arena, const Node *node, Channels *channels) {
    const Graph *body = subgraph(node, "body", node->input_count, node->output_count);
    Boundary boundary = {node->inputs, body->results->inputs, body->inputs.items, node->input_count,
                         0};
    add_channels(arena, node, boundary, channels);
}
