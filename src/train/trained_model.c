// The model that a run ends with: the graph that it started with, and the trained weights.
#include "train/trained_model.h"
#include "ir/clone.h"
#include "ir/low_rank.h"
#include "ops/constant.h"

static void index_values(Arena *arena, Map *values, const FlatWeights *flat, const float *vector) {
    for (size_t i = 0; i < flat->weights.count; i++)
        map_put(arena, values, flat->weights.items[i].name, flat_tensor(flat, vector, i).data);
}

Map result_weights(Arena *arena, const ampc_trainer *trainer) {
    const Best *best = trainer->best.step ? &trainer->best : NULL;
    Map values = {0};
    index_values(arena, &values, &trainer->parameters,
                 best ? best->parameters : trainer->parameters.values);
    index_values(arena, &values, &trainer->statistics,
                 best ? best->statistics : trainer->statistics.values);
    return values;
}

float *result_copy(Arena *arena, const Map *results, const Value *weight, bool is_transposed) {
    const Literal *literal = value_literal(weight);
    float *copy = arena_buffer(arena, (size_t)literal->count, sizeof *copy);
    const float *values = map_get(results, weight->name);
    Arena *scratch = scratch_arena();
    if (!values) {
        float *first = arena_buffer(scratch, (size_t)literal->count, sizeof *first);
        convert_elements(DTYPE_F32, first, literal->dtype, literal_elements(scratch, literal),
                         literal->count);
        values = first;
    }
    int64_t rows = is_transposed ? literal->dims[0] : 1, columns = literal->count / rows;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            copy[j * rows + i] = values[i * columns + j];
    arena_free(scratch);
    return copy;
}

static Map constants_by_name(Arena *arena, const Model *model) {
    Map constants = {0};
    GraphValues values = graph_values(arena, model->graph);
    for (size_t i = 0; i < values.count; i++)
        if (value_literal(values.items[i]))
            map_put(arena, &constants, values.items[i]->name, values.items[i]);
    return constants;
}

static bool has_all(const Map *constants, const Weights *weights, uint32_t first_new_value) {
    for (const Weight *each = weights->items; each && each < weights->items + weights->count;
         each++)
        if (each->source->id < first_new_value && !map_get(constants, each->name))
            return false;
    return true;
}

// Functions stay functions, unless the graph had to change or a weight was made by inlining.
static const Model *starting_model(Arena *arena, const ampc_trainer *trainer) {
    const Training *training = trainer->training;
    Map constants = constants_by_name(arena, trainer->source->ir);
    bool fits = !training->is_edited &&
                has_all(&constants, &training->parameters, training->first_new_value) &&
                has_all(&constants, &training->statistics, training->first_new_value);
    for (size_t i = 0; i < training->adapters.count; i++)
        fits &= training->adapters.items[i].can_merge;
    return fits ? trainer->source->ir : training->plain;
}

static void store(Value *value, const float *elements) {
    Arena *arena = value->graph->model->arena;
    const Literal *old = value_literal(value);
    Literal *literal = literal_without_data(arena, old->dtype, old->rank, old->dims);
    void *data = arena_buffer(arena, literal_size(literal), 1);
    convert_elements(old->dtype, data, DTYPE_F32, elements, old->count);
    literal->bytes = (Bytes){data, literal_size(literal)};
    literal->origin = old->origin;
    value_set_literal(value, literal);
}

static void store_all(const Map *constants, const Map *results, const Weights *weights) {
    for (size_t i = 0; i < weights->count; i++) {
        Value *value = map_get(constants, weights->items[i].name);
        if (value) // else it is an adapter that is to be merged
            store(value, map_get(results, value->name));
    }
}

static void store_copy(const Map *constants, const Map *results, const Tie *tie) {
    if (!map_get(results, tie->original->name))
        return;
    Arena *scratch = scratch_arena();
    store(map_get(constants, tie->copy->name),
          result_copy(scratch, results, tie->original, tie->is_transposed));
    arena_free(scratch);
}

static void merge(Value *weight, const Map *results, const Adapter *adapter) {
    Arena *arena = weight->graph->model->arena;
    float *a = result_copy(arena, results, adapter->a, adapter->is_transposed);
    const float *b = result_copy(arena, results, adapter->b, adapter->is_transposed);
    for (int64_t i = 0; i < adapter->a->initializer->count; i++)
        a[i] *= adapter->scale;
    weight->initializer = low_rank_new(
        arena, (LowRankSum){weight->initializer, adapter->is_transposed ? b : a,
                            adapter->is_transposed ? a : b, adapter->a->initializer->dims[1]});
}

ampc_model *trainer_model(const ampc_trainer *trainer) {
    const Training *training = trainer->training;
    ampc_model *trained = model_handle_new(trainer->source->path);
    model_hold(trained->arena, trainer->copy);
    claims_add(&trained->files, &trainer->files);
    Arena *scratch = scratch_arena();
    Model *model = model_clone(trained->arena, starting_model(scratch, trainer));
    attach_unmerged(model, &training->adapters);
    Map constants = constants_by_name(scratch, model), results = result_weights(scratch, trainer);
    store_all(&constants, &results, &training->parameters);
    store_all(&constants, &results, &training->statistics);
    for (size_t i = 0; i < training->ties.count; i++)
        store_copy(&constants, &results, &training->ties.items[i]);
    for (size_t i = 0; i < training->adapters.count; i++) {
        const Adapter *adapter = &training->adapters.items[i];
        if (adapter->can_merge)
            merge(map_get(&constants, adapter->weight->name), &results, adapter);
    }
    set_inference_modes(model);
    trained->ir = model;
    return model_for_caller(trained);
}
