// Turns inputs that have a default into constants, where the file only lists its weights as inputs.
// A default that stays an input can be overridden, but is never folded or packed.
#include "ir/verify.h"
#include "ops/constant.h"
#include "passes/passes.h"

static void freeze_from(Graph *graph, size_t first) {
    size_t kept = first;
    for (size_t i = first; i < graph->inputs.count; i++) {
        Declaration input = graph->inputs.items[i];
        if (graph->owner ? input.value->initializer != NULL : default_is_weight(input.value, true))
            input.value->is_input = false;
        else
            graph->inputs.items[kept++] = input;
    }
    graph->inputs.count = kept;
}

void pass_freeze_defaults(Model *model) {
    if (lists_weights_as_inputs(model))
        freeze_from(model->graph, 0);
    FOR_GRAPHS(graph, model->graph) {
        // A subgraph's inputs are bound by position, so only those at the end may go.
        size_t bound = graph->inputs.count;
        while (graph->owner && bound > 0 && graph->inputs.items[bound - 1].value->initializer)
            bound--;
        freeze_from(graph, bound);
    }
    model_verify(model, "freezing defaults");
}
