// Exporters store a language model's embedding again for its last layer, mostly transposed. This
// stores it once. Runtimes fold the Transpose when they load the model, or read through it.
//
// Needs: a typed model with its precisions settled, since only tensors of one type can be one.
// Leaves: a typed model with the same results.
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "passes/passes.h"
#include "passes/weights/matrices.h"

static const Literal *matrix_of(const Value *value) {
    const Literal *literal = constant_of(value);
    return literal && literal->rank == 2 && literal->count >= LARGE_CONSTANT &&
                   dtype_in(literal->dtype, MIXED_FLOATS) && !value_is_graph_output(value)
               ? literal
               : NULL;
}

static bool is_embedding(const Value *value) {
    FOR_USES(use, value)
        if ((node_is(use->node, "Gather") && use_index(use) == 0) ||
            (node_is(use->node, "Cast") && is_embedding(use->node->outputs[0])))
            return true;
    return false;
}

static bool is_only_multiplied_by(const Value *value) {
    FOR_USES(use, value)
        if (!node_is(use->node, "MatMul") || use_index(use) != 1)
            return false;
    return true;
}

// onnxruntime would fold a Transpose into a second copy. Gemm reads the table as it lies, but takes
// only matrices. The MatMul is left as it is, for the plan.
static void multiply_by_transpose(Node *product, Value *table) {
    Expansion *e = lasting_parts_for(product);
    Value *x = node_input(product, 0);
    Value *rows = with_int(PART(e, "Flatten", x), "axis", -1);
    Value *sums = with_int(PART(e, "Gemm", rows, table), "transB", 1);
    Value *leading = PART(e, "Slice", PART(e, "Shape", x), PART_INTS(e, 0), PART_INTS(e, -1));
    e->y[0] = part_reshape(e, sums, VALUES(leading, PART_INTS(e, table->initializer->dims[0])));
    hand_over(e, 0);
    keep_parts(e);
    sums->producer->name = product->name;
    node_remove(product);
}

static void tie(Value *table, Value *copy, bool is_transposed, bool for_onnxruntime) {
    enum { FIRST_OPSET_WITH_ALLOWZERO = 14 };
    copy->initializer = NULL;
    if (!is_transposed) {
        value_replace_uses(copy, table);
    } else if (for_onnxruntime && is_only_multiplied_by(copy) &&
               opset_version(&copy->graph->model->opsets, "") >= FIRST_OPSET_WITH_ALLOWZERO) {
        while (copy->uses)
            multiply_by_transpose(copy->uses->node, table);
    } else {
        Node *transpose = op_node_new(copy->graph, NULL, "Transpose", 1, 1);
        attr_set_ints(transpose, "perm", (int64_t[]){1, 0}, 2);
        node_set_input(transpose, 0, table);
        node_set_output(transpose, 0, copy);
    }
}

static int64_t tie_in(Arena *arena, Map *tables, Graph *graph, bool for_onnxruntime) {
    int64_t elements = 0;
    const size_t count = graph->initializers.count; // tying may add some
    // The embeddings come first, as a file may list its copy before one.
    for (size_t i = 0; i < 2 * count; i++) {
        Value *value = graph->initializers.items[i % count];
        const Literal *matrix = value->uses ? matrix_of(value) : NULL;
        if (!matrix || is_embedding(value) != (i < count))
            continue;
        for (int is_transposed = 0; value->initializer && is_transposed < 2; is_transposed++) {
            Value *table = map_get(tables, matrix_key(arena, matrix, is_transposed));
            if (table && node_ancestor_in(graph->results, table->graph) &&
                matrices_equal(table->initializer, matrix, is_transposed)) {
                tie(table, value, is_transposed, for_onnxruntime);
                elements += matrix->count;
            }
        }
        if (value->initializer && is_embedding(value))
            map_put(arena, tables, matrix_key(arena, matrix, false), value);
    }
    graph_prune_values(graph);
    return elements;
}

int64_t pass_tie_weights(Model *model, bool for_onnxruntime) {
    Arena *scratch = scratch_arena();
    Map tables = {0};
    int64_t elements = 0;
    FOR_GRAPHS(graph, model->graph)
        elements += tie_in(scratch, &tables, graph, for_onnxruntime);
    arena_free(scratch);
    return elements;
}
