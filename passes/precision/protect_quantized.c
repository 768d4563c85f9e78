// Keeps a quantised model's integer arithmetic as it is. A Cast inside a group would stop a runtime
// from finding it, and a rounding before a quantiser tips elements over its steps.
#include "ops/quantize/groups.h"
#include "passes/precision/sources.h"

void protect_quantized(Plan *plan, Layers *layers) {
    Arena *scratch = scratch_arena();
    Walk walk = walk_new(scratch, plan, layers);
    FOR_ALL_NODES(node, plan->model->graph)
        if (is_quantizer(node))
            protect_sources(&walk, &node->inputs[0], CAUSE_QUANTIZED, node_detail(plan, node));
        else if (is_quantized_group(node))
            protect_node(plan, node, CAUSE_QUANTIZED, NULL);
    arena_free(scratch);
}
