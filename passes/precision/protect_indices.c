// Keeps in fp32 the arithmetic that ends in an index, a size, an angle or the like, where a
// rounding is not a small error but another answer.
#include "passes/precision/sources.h"

static InputSet exact_inputs(const Node *node) {
    if (op_has(node, OP_CONVERTS) && !dtype_in(node->outputs[0]->type.dtype, FLOATS))
        return INPUT(0);
    return node->def ? node->def->exact_inputs : 0;
}

static void protect_exact_inputs(Walk *walk, const Node *node) {
    InputSet exact = exact_inputs(node);
    const char *goal = exact ? node_detail(walk->plan, node) : NULL;
    for (size_t i = 0; i < node->input_count; i++)
        if (input_in(i, exact))
            protect_sources(walk, &node->inputs[i], CAUSE_INDEX, goal);
}

static void protect_wide_integers(const Plan *plan, const Node *node) {
    DType from = op_has(node, OP_CONVERTS) ? node_input(node, 0)->type.dtype : DTYPE_UNKNOWN;
    if (dtype_in(from, INTEGERS) && dtype_bits(from) > 8)
        protect_node(plan, node, CAUSE_WIDE_INTEGER, NULL);
}

void protect_indices(Plan *plan, Layers *layers) {
    Arena *scratch = scratch_arena();
    Walk walk = walk_new(scratch, plan, layers);
    walk.passes_small_layers = true;
    FOR_ALL_NODES(node, plan->model->graph) {
        protect_wide_integers(plan, node);
        protect_exact_inputs(&walk, node);
    }
    arena_free(scratch);
}
