// An exporter that folds a Transpose stores a tied weight twice: an embedding again as the output
// layer, or a layer once for each call. This makes each copy a view of its original again.
#include "ir/edit.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"
#include "passes/weights/catalog.h"
#include "passes/weights/formulas.h"
#include "passes/weights/matrices.h"

typedef struct {
    const Catalog *catalog;
    Map originals; // by a matrix's key, with what else a copy must have in common
} Index;

static bool is_layers_matrix(const Stored *weight) {
    const Literal *literal = weight->literal;
    bool is_read = is_embedding_table(weight);
    for (size_t i = 0; i < weight->readers.count; i++)
        is_read |= reads_as_factor(weight->readers.items[i]);
    return is_read && weight->value->initializer && !weight->value->graph->owner &&
           dtype_in(literal->dtype, MIXED_FLOATS) && literal->rank == 2 &&
           long_axes(literal) == 2 && !is_uniform(literal);
}

static const char *key_with(const Index *index, const char *key, const char *common) {
    return arena_format(index->catalog->arena, "%s %s", key, common);
}

static const Stored *look_up(const Index *index, const char *key, const char *common,
                             const Stored *copy, bool is_transposed) {
    const Stored *found = map_get(&index->originals, key_with(index, key, common));
    return found && matrices_equal(found->literal, copy->literal, is_transposed) ? found : NULL;
}

// Layers that were copied from one another start equal too, so that alone makes no tie.
static const Stored *original_of(Index *index, const Stored *weight, bool *is_transposed) {
    Arena *arena = index->catalog->arena;
    const char *key = matrix_key(arena, weight->literal, false);
    const char *module = catalog_module(index->catalog, weight->readers.items[0]->node);
    const char *in_module = arena_format(arena, "in %s", module);
    bool is_table = is_embedding_table(weight), has_name = is_path(weight->value->name);
    const Stored *found = is_table ? NULL : look_up(index, key, "embedding", weight, false);
    if (!found && *module && !has_name)
        found = look_up(index, key, in_module, weight, false);
    *is_transposed = !found;
    if (!found)
        found = look_up(index, matrix_key(arena, weight->literal, true), "", weight, true);
    if (found && *is_transposed && found == look_up(index, key, "", weight, false))
        found = NULL; // both are symmetric, as the identity is
    const char *roles[] = {"", in_module, "embedding"};
    for (size_t i = 0; !found && i < COUNT_OF(roles) - !is_table; i++)
        map_put(arena, &index->originals, key_with(index, key, roles[i]), (void *)weight);
    return found;
}

static void tie(Value *original, Value *copy, bool is_transposed) {
    Node *view = op_node_new(copy->graph, NULL, is_transposed ? "Transpose" : "Identity", 1, 1);
    if (is_transposed)
        attr_set_ints(view, "perm", (int64_t[]){1, 0}, 2);
    copy->initializer = NULL;
    copy->is_input = false;
    node_set_input(view, 0, original);
    node_set_output(view, 0, copy);
}

// The one that keeps its name is the likeliest original.
static int seniority(const Stored *weight) {
    return is_embedding_table(weight) ? 0 : is_path(weight->value->name) ? 1 : 2;
}

void tie_weights(Arena *arena, Model *model, Training *training) {
    Arena *scratch = scratch_arena();
    Index index = {catalog_new(scratch, model)};
    for (int turn = 0; turn < 3; turn++)
        for (size_t i = 0; i < index.catalog->tensors.count; i++) {
            const Stored *weight = index.catalog->tensors.items[i];
            bool is_transposed = false;
            const Stored *original = seniority(weight) == turn &&
                                             weight->value->id < training->first_new_value &&
                                             is_layers_matrix(weight)
                                         ? original_of(&index, weight, &is_transposed)
                                         : NULL;
            if (original)
                PUSH(arena, training->ties, (Tie){original->value, weight->value, is_transposed});
        }
    for (size_t i = 0; i < training->ties.count; i++) {
        const Tie *each = &training->ties.items[i];
        tie(each->original, each->copy, each->is_transposed);
    }
    graph_prune_inputs(model->graph);
    graph_prune_values(model->graph);
    arena_free(scratch);
}
