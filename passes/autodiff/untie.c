// PyTorch's exporters store equal weights once, which would make training keep them equal. One
// leaves an Identity of the first weight in the place of each other. The other leaves no trace, but
// weights are hardly ever equal by chance unless they are fresh vectors of zeros or ones.
#include "ir/edit.h"
#include "passes/autodiff/steps.h"

static bool is_copy(const Use *use) {
    return node_is(use->node, "Identity") && use->node->graph == use->value->graph;
}

static size_t count_uses(const Value *weight, bool copies) {
    size_t count = 0;
    FOR_USES(use, weight)
        count += is_copy(use) == copies && !op_has(use->node, OP_SHAPE_ONLY);
    return count;
}

static bool is_fresh_vector(const Literal *literal) {
    if (literal->dtype != DTYPE_F32 || literal->rank != 1 || literal->count < 2 ||
        literal->sparse_values)
        return false;
    Arena *scratch = scratch_arena();
    const float *values = literal_elements(scratch, literal);
    bool is_fresh = values[0] == 0 || values[0] == 1;
    for (int64_t i = 1; is_fresh && i < literal->count; i++)
        is_fresh = values[i] == values[0];
    arena_free(scratch);
    return is_fresh;
}

static void add_weight(Value *value, const Value *like) {
    Literal *literal =
        arena_copy(value->graph->model->arena, like->initializer, 1, sizeof *literal);
    literal->origin = NULL;
    graph_add_initializer(value->graph, value, literal);
    if (value->graph->model->ir_version < 4) // where every initializer must be an input
        graph_add_input(value->graph, declaration_for(value));
}

static size_t untie_copies(Value *weight) {
    if (!count_uses(weight, false))
        return 0;
    size_t count = 0;
    for (Use *use = weight->uses, *next; use; use = next) {
        next = use->next;
        if (!is_copy(use))
            continue;
        Value *copy = use->node->outputs[0];
        node_remove(use->node);
        add_weight(copy, weight);
        count++;
    }
    return count;
}

static size_t untie_uses(Value *weight) {
    size_t count = 0, others = count_uses(weight, false);
    if (others < 2 || !is_fresh_vector(weight->initializer))
        return 0;
    for (Use *use = weight->uses, *next; use && count + 1 < others; use = next) {
        next = use->next;
        if (op_has(use->node, OP_SHAPE_ONLY) || use_is_graph_output(use))
            continue;
        Value *copy = value_derived(weight->graph, weight, "copy", weight->type);
        add_weight(copy, weight);
        use_set(use, copy);
        count++;
    }
    return count;
}

void untie_weights(Arena *arena, Model *model, Training *training) {
    size_t copies = 0;
    for (size_t i = 0, count = model->graph->initializers.count; i < count; i++) {
        Value *weight = model->graph->initializers.items[i];
        if (dtype_in(weight->type.dtype, FLOATS) && weight->initializer->rank > 0) {
            copies += untie_copies(weight);
            copies += untie_uses(weight);
        }
    }
    if (copies)
        ADD_NOTE(arena, training,
                 "gave %zu weight%s that the exporter had merged with equal ones an initializer of "
                 "%s own",
                 copies, copies == 1 ? "" : "s", copies == 1 ? "its" : "their");
}
