// Replaces each of onnxruntime's operators with its expansion (ops/contrib).
//
// Needs: a typed model at the newest opset.
// Leaves: a typed model with dead code. A node that cannot be expanded stays, for the runtime to
// refuse by name.
#include "base/budget.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/contrib/expansion.h"
#include "ops/evaluate.h"
#include "passes/passes.h"

static void expand(Arena *arena, Node *node) {
    enum { MOST_PORTS = 32 };
    Subject subject;
    subject_open_node(&subject, node);
    Expansion e = {node, node->outputs[0]->type.dtype, NEW_ARRAY(arena, Value *, MOST_PORTS),
                   NEW_ARRAY(arena, Value *, MOST_PORTS)};
    for (size_t i = 0; i < MIN(node->input_count, MOST_PORTS); i++)
        e.x[i] = node_input(node, i);
    node->def->expand(&e);
    for (size_t k = 0; k < node->output_count; k++)
        if (node->outputs[k] && e.y[k])
            hand_over(&e, k);
    node_remove(node);
    subject_close(&subject);
}

void pass_expand(Model *model) {
    Arena *scratch = scratch_arena();
    uint32_t nodes = model->node_count;
    FOR_ALL_NODES(node, model->graph) {
        if (!node->def || !node->def->expand || op_missing(scratch, node))
            continue;
        budget_check();
        expand(scratch, node);
    }
    arena_free(scratch);
    if (model->node_count > nodes)
        model_verify(model, "expanding onnxruntime's operators");
}
