// The model that a run ends with.
#include "ir/clone.h"
#include "ops/constant.h"
#include "train/trainer.h"

static Map constants_by_name(Arena *arena, const Model *model) {
    Map constants = {0};
    GraphValues values = graph_values(arena, model->graph);
    for (size_t i = 0; i < values.count; i++)
        if (value_literal(values.items[i]))
            map_put(arena, &constants, values.items[i]->name, values.items[i]);
    return constants;
}

static bool has_all(const Map *constants, const Weights *weights) {
    for (size_t i = 0; i < weights->count; i++)
        if (!map_get(constants, weights->items[i].source->name))
            return false;
    return true;
}

static void store(Arena *arena, const Map *constants, const FlatWeights *flat,
                  const float *vector) {
    for (size_t i = 0; i < flat->weights.count; i++) {
        Value *value = map_get(constants, flat->weights.items[i].source->name);
        const Literal *old = value_literal(value);
        size_t size = literal_size(old);
        void *data = arena_buffer(arena, size, 1);
        convert_elements(old->dtype, data, DTYPE_F32, flat_tensor(flat, vector, i).data,
                         old->count);
        Literal literal = {old->dtype,
                           old->dtype,
                           old->rank,
                           old->dims,
                           old->count,
                           {data, size},
                           .origin = old->sparse_values ? NULL : old->origin};
        value_set_literal(value, arena_copy(arena, &literal, 1, sizeof literal));
    }
}

ampc_model *trained_model(const ampc_trainer *trainer, const float *parameters,
                          const float *statistics) {
    ampc_model *trained = model_handle_new(trainer->source->path);
    model_hold(trained->arena, trainer->copy);
    claims_add(&trained->files, &trainer->files);
    // Functions stay functions, unless a weight was made by inlining or untying.
    Arena *scratch = scratch_arena();
    Map constants = constants_by_name(scratch, trainer->source->ir);
    bool fits_original = has_all(&constants, &trainer->parameters.weights) &&
                         has_all(&constants, &trainer->statistics.weights);
    Model *model =
        model_clone(trained->arena, fits_original ? trainer->source->ir : trainer->model);
    constants = constants_by_name(scratch, model);
    store(trained->arena, &constants, &trainer->parameters, parameters);
    store(trained->arena, &constants, &trainer->statistics, statistics);
    set_inference_modes(model);
    trained->ir = model;
    return model_for_caller(trained);
}
