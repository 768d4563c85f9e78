// Fusion. Needs a typed and folded model. Leaves the operators of ops/fused in place of what they
// do faster, and no dead code. Patterns are found through Casts, so a fusion may skip a rounding.
#include "passes/fuse/fuse.h"

#include "passes/passes.h"

static bool may_fuse(const Node *node, uint32_t first_new_node) {
    return node->id < first_new_node && node->def && reads_elements(node) &&
           has_mixed_floats(node_output(node, 0));
}

static void for_each_node(Model *model, void (*step)(Node *node)) {
    uint32_t first_new_node = model->node_count;
    FOR_GRAPHS(graph, model->graph)
        FOR_NODES(node, graph)
            if (may_fuse(node, first_new_node))
                step(node);
    retire_unread(model->graph);
}

static void for_each_node_with_ranks(Model *model,
                                     void (*step)(Node *node, const Extents *extents)) {
    Arena *scratch = scratch_arena();
    Extents extents = infer_extents(scratch, model);
    uint32_t first_new_node = model->node_count;
    FOR_GRAPHS(graph, model->graph)
        FOR_NODES(node, graph)
            if (may_fuse(node, first_new_node))
                step(node, &extents);
    retire_unread(model->graph);
    arena_free(scratch);
}

void pass_absorb_transposes(Model *model) {
    for_each_node(model, absorb_transposed_weights);
}

void pass_fuse(Model *model, Fusions fusions) {
    for_each_node(model, fuse_idiom);
    for_each_node(model, fuse_norm_operator);
    for_each_node_with_ranks(model, fuse_flattened_softmax);
    for_each_node(model, fuse_nan_guard);
    for_each_node_with_ranks(model, fuse_attention);
    for_each_node_with_ranks(model, fuse_rotary);
    for_each_node(model, make_layer);
    put_channels_last(model, fusions < FUSE_EPILOGUES);
    retire_unread(model->graph);
    for_each_node(model, fusions >= FUSE_EPILOGUES ? absorb_into_layer : absorb_bias);
    if (fusions >= FUSE_EXPANSIONS)
        for_each_node(model, fuse_expansion);
    if (fusions >= FUSE_CHAINS)
        FOR_GRAPHS(graph, model->graph)
            fuse_chains(graph);
    pass_remove_dead_code(model);
}
