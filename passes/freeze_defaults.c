// Turns inputs that have a default into constants, where the file only lists its weights as inputs.
// A default that stays an input can be overridden, but is never folded or packed.
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/constant.h"
#include "passes/passes.h"

void pass_freeze_defaults(Model *model) {
    bool lists_weights = lists_weights_as_inputs(model);
    FOR_GRAPHS(graph, model->graph) {
        for (size_t i = graph->inputs.count; i-- > 0;) {
            Value *input = graph->inputs.items[i].value;
            // A subgraph's inputs are bound by position, so only those at the end may go.
            if (graph->owner && !input->initializer)
                break;
            input->is_input = !graph->owner && !default_is_weight(input, lists_weights);
        }
        graph_prune_inputs(graph);
    }
    model_verify(model, "freezing defaults");
}
