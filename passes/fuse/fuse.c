// Fusion, for plain inference. Needs a widened and folded model. Leaves the operators of
// ops/fused in place of what they do faster, and no dead code.
#include "passes/fuse/fuse.h"

#include "ops/product/strip.h"
#include "passes/passes.h"

static void for_each_node(Model *model, void (*step)(Node *node)) {
    uint32_t first_new_node = model->node_count;
    FOR_GRAPHS(graph, model->graph)
        FOR_NODES(node, graph)
            if (node->id < first_new_node && reads_elements(node) && node_output(node, 0) &&
                node->outputs[0]->type.dtype == DTYPE_F32)
                step(node);
    retire_unread(model->graph);
}

void pass_fuse(Model *model) {
    for_each_node(model, fuse_idiom);
    for_each_node(model, fuse_norm_operator);
    for_each_node(model, fuse_attention);
    if (best_strip_kernel()->is_fast) {
        put_channels_last(model);
        retire_unread(model->graph);
        for_each_node(model, make_matrix_layer);
        for_each_node(model, absorb_into_layer);
        pack_weights(model);
        for_each_node(model, fuse_expansion);
    }
    pass_remove_dead_code(model);
}
