// Putting new nodes in place of old ones.
#include "ops/layers/window.h"
#include "passes/fuse/fuse.h"

void copy_window_attributes(Node *to, const Node *from) {
    for (size_t i = 0; i < from->attributes.count; i++)
        if (is_window_attribute(from->attributes.items[i].name) &&
            !attribute_holds_graphs(&from->attributes.items[i]))
            attr_set(to, from->attributes.items[i]);
}

Value *factor_for(Node *user, Value *value, const Value *like) {
    if (value->type.dtype == like->type.dtype)
        return value;
    Node *cast = cast_new(user->graph, user->previous, value, like->type.dtype);
    cast->provenance = user->provenance;
    return cast->outputs[0];
}

Node *node_instead(Node *old, const OpDef *def, size_t inputs) {
    Node *node = def_node_new(old->graph, old, def, inputs, 1);
    node->name = node_label(old);
    node->call = old->call;
    node->provenance = old->provenance;
    return node;
}

Node *extension_of(const Node *fused, Node *user) {
    Node *node = node_instead(user, fused->def, fused->input_count);
    node->name = fused->name;
    node->provenance.source = fused->provenance.source;
    node->provenance.is_exact |= fused->provenance.is_exact;
    for (size_t i = 0; i < fused->attributes.count; i++)
        attr_set(node, fused->attributes.items[i]);
    for (size_t i = 0; i < fused->input_count; i++)
        node_set_input(node, i, node_input(fused, i));
    return node;
}

void take_over(Node *replacement, Node *old) {
    Value *result = old->outputs[0];
    node_set_output(old, 0, NULL);
    node_set_output(replacement, 0, result);
    node_remove(old);
}

Value *vector_constant(const Value *like, const char *role, const float *elements, int64_t count) {
    const Literal *literal = literal_new(like->graph->model->arena, DTYPE_F32, 1, &count, elements);
    return initializer_derived(like->graph, like, role, literal);
}

static void compute_nothing(const OpCall *call) {
    (void)call;
}

bool retire_if_unread(Node *node) {
    bool is_used = false;
    for (size_t i = 0; i < node->output_count; i++)
        for (const Use *use = node->outputs[i] ? node->outputs[i]->uses : NULL; use;
             use = use->next) {
            if (reads_elements(use->node))
                return false;
            is_used = true;
        }
    if (!is_used) {
        node_remove(node);
    } else if (node->def && node->def->shape && !node->def->shape_inputs && reads_elements(node)) {
        OpDef *shape_alone = NEW(node->graph->model->arena, OpDef);
        *shape_alone =
            (OpDef){node->def->name, node->def->schema, .traits = OP_SHAPE_ONLY | OP_UNREAD,
                    .shape = node->def->shape, .run = compute_nothing};
        node->def = shape_alone;
        node->mixes_floats = true;
    }
    return true;
}

void retire_unread(Graph *graph) {
    for (Node *node = graph->last; node; node = node->previous) {
        for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));)
            retire_unread(subgraph);
        retire_if_unread(node);
    }
}
