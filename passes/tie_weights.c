// Exporters store a language model's embedding again for its last layer, mostly transposed. This
// stores it once. Runtimes fold the Transpose when they load the model, or read through it.
//
// Needs: a typed model with its precisions settled, since only tensors of one type can be one.
// Leaves: a typed model with the same results.
#include <inttypes.h>

#include "base/budget.h"
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "passes/passes.h"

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

// Tells most matrices apart by a few elements, so that the search stays linear.
static const char *key_of(Arena *arena, const Literal *matrix, bool is_transposed) {
    enum { SAMPLES = 4 };
    int64_t rows = matrix->dims[is_transposed], columns = matrix->dims[!is_transposed];
    Text key = text_new(arena);
    text_add(&key, "%d %" PRId64 " %" PRId64, matrix->dtype, rows, columns);
    for (int64_t i = 0; i < SAMPLES; i++) {
        int64_t row = (rows - 1) * (i + 1) / SAMPLES, column = (columns - 1) * i / SAMPLES;
        uint32_t bits = 0;
        literal_read(matrix, is_transposed ? column * rows + row : row * columns + column, 1,
                     &bits);
        text_add(&key, " %" PRIx32, bits);
    }
    return key.chars;
}

// A band of rows at a time, so that little of either is resident.
static bool are_equal(const Literal *table, const Literal *copy, bool is_transposed) {
    enum { BAND = 1 << 20 };
    Arena *scratch = scratch_arena();
    int64_t rows = table->dims[0], columns = table->dims[1], height = MAX(BAND / columns, 1);
    size_t size = dtype_size(table->dtype), most = (size_t)(MIN(height, rows) * columns);
    char *band = arena_buffer(scratch, most, size), *line = arena_buffer(scratch, most, size);
    bool is_equal = true;
    for (int64_t first = 0; is_equal && first < rows; first += height) {
        budget_check();
        int64_t count = MIN(height, rows - first);
        literal_read(table, first * columns, count * columns, band);
        if (!is_transposed) {
            literal_read(copy, first * columns, count * columns, line);
            is_equal = memcmp(band, line, (size_t)(count * columns) * size) == 0;
        }
        for (int64_t column = 0; is_transposed && is_equal && column < columns; column++) {
            literal_read(copy, column * rows + first, count, line);
            for (int64_t i = 0; is_equal && i < count; i++)
                is_equal = memcmp(band + (size_t)(i * columns + column) * size,
                                  line + (size_t)i * size, size) == 0;
        }
    }
    arena_free(scratch);
    return is_equal;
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
            Value *table = map_get(tables, key_of(arena, matrix, is_transposed));
            if (table && node_ancestor_in(graph->results, table->graph) &&
                are_equal(table->initializer, matrix, is_transposed)) {
                tie(table, value, is_transposed, for_onnxruntime);
                elements += matrix->count;
            }
        }
        if (value->initializer && is_embedding(value))
            map_put(arena, tables, key_of(arena, matrix, false), value);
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
