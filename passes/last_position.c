// Leaves only the last position in an output of [batch, positions, ...]. The Slice that does it
// moves up through the nodes that treat each position alone, so a decoder's output layer multiplies
// one row, however long the prompt.
//
// Needs: a folded model, fused or not.
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/fused/fused.h"
#include "passes/passes.h"

static bool has_axes_at_most(const Value *value, size_t rank) {
    const Literal *literal = weight_behind(value);
    return !value || (literal && literal->rank <= rank);
}

static bool is_matrix(const Value *value) {
    return weight_behind(value) && weight_behind(value)->rank == 2;
}

// The input whose rows, and rank, the node's result has; null if there is no such one.
static Use *rows_read_by(Node *node) {
    bool is_product = (node_is(node, "MatMul") || node->def == &op_FusedMatMul) &&
                      is_matrix(node_input(node, LAYER_WEIGHTS)) && !attr_int(node, "transA", 0);
    if (!is_product && !op_has(node, OP_ELEMENTWISE | OP_CONVERTS) && !node_is(node, "Identity"))
        return NULL;
    Use *rows = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        if ((is_product && i == LAYER_WEIGHTS) || has_axes_at_most(node_input(node, i), 1))
            continue;
        if (rows || (is_product && i != LAYER_X))
            return NULL;
        rows = &node->inputs[i];
    }
    return op_has(node, OP_RANDOM) ? NULL : rows;
}

// Makes the node slice a value that it is given later.
static Node *slice_new(Graph *graph, Node *previous, const Value *like) {
    static const int64_t SETTINGS[] = {-1, INT64_MAX, 1}; // its start, end and axis
    Node *slice = op_node_new(graph, previous, "Slice", 1 + COUNT_OF(SETTINGS), 1);
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        const Literal *literal =
            literal_new(graph->model->arena, DTYPE_I64, 1, &(int64_t){1}, &SETTINGS[i]);
        node_set_input(slice, 1 + i, initializer_derived(graph, like, "last", literal));
    }
    return slice;
}

static void keep_last(Use *use, bool may_move) {
    Value *value = use->value;
    Node *producer = value->producer, *user = use->node;
    may_move &= producer && producer->graph == user->graph && !value->uses->next;
    if (may_move && node_is(producer, "If")) {
        size_t k = 0;
        while (producer->outputs[k] != value)
            k++;
        for (Graph *branch = NULL; (branch = node_subgraph_after(producer, branch));)
            keep_last(&branch->results->inputs[k], true);
    } else if (may_move && rows_read_by(producer)) {
        keep_last(rows_read_by(producer), true);
    } else {
        Graph *graph = user->graph;
        Node *slice =
            slice_new(graph, use_is_graph_output(use) ? graph->last : user->previous, value);
        node_set_input(slice, 0, value);
        node_set_output(slice, 0, value_derived(graph, value, "last_position", value->type));
        use_set(use, slice->outputs[0]);
    }
}

void pass_keep_last_position(Model *model, size_t output) {
    Declaration *declared = &model->graph->outputs[output];
    int rank = declared->rank;
    Dim *dims = arena_copy(model->arena, declared->dims, (size_t)MAX(rank, 0), sizeof *dims);
    keep_last(&model->graph->results->inputs[output], rank >= 3);
    if (rank > 1)
        dims[1] = (Dim){1};
    declared->rank = rank;
    declared->dims = dims;
}
