// Removes the nodes and initializers that no output depends on. Inputs stay, used or not.
#include "ir/edit.h"
#include "ir/verify.h"
#include "passes/passes.h"

static bool is_used(const Node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->uses)
            return true;
    return false;
}

static void sweep(Graph *graph) {
    for (Node *node = graph->last; node; node = node->previous) {
        if (!is_used(node)) {
            node_remove(node);
            continue;
        }
        for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));)
            sweep(subgraph);
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->initializers.count; i++) {
        Value *value = graph->initializers.items[i];
        if (value->uses || value->is_input)
            graph->initializers.items[kept++] = value;
    }
    graph->initializers.count = kept;
}

void pass_remove_dead_code(Model *model) {
    sweep(model->graph);
    model_verify(model, "removing dead code");
}
