// What a trainer has to show: its weights, its model and its report.

#include "compile/session.h"
#include "ir/clone.h"
#include "ops/constant.h"
#include "train/trainer.h"

static NamedTensors all_weights(Arena *arena, const ampc_trainer *trainer) {
    NamedTensors weights = {0};
    flat_list(arena, &trainer->parameters, trainer->parameters.values, "", &weights);
    flat_list(arena, &trainer->statistics, trainer->statistics.values, "", &weights);
    return weights;
}

ampc_tensors *trainer_weights(const ampc_trainer *trainer) {
    Arena *arena = scratch_arena();
    NamedTensors weights = all_weights(arena, trainer);
    for (size_t i = 0; i < weights.count; i++) {
        Tensor *tensor = &weights.items[i].tensor;
        tensor->data = arena_copy(arena, tensor->data, tensor_size(tensor), 1);
    }
    return tensors_for_caller(arena, weights);
}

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

static void store(Arena *arena, const Map *constants, const FlatWeights *flat) {
    for (size_t i = 0; i < flat->weights.count; i++) {
        Value *value = map_get(constants, flat->weights.items[i].source->name);
        const Literal *old = value_literal(value);
        size_t size = literal_size(old);
        void *data = arena_buffer(arena, size, 1);
        convert_elements(old->dtype, data, DTYPE_F32, flat_tensor(flat, flat->values, i).data,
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

ampc_model *trainer_model(const ampc_trainer *trainer) {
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
    store(trained->arena, &constants, &trainer->parameters);
    store(trained->arena, &constants, &trainer->statistics);
    trained->ir = model;
    return model_for_caller(trained);
}

// Returns the number of their elements.
static int64_t put_weights(json_t *report, const char *key, const Weights *weights) {
    json_t *list = put_array(report, key);
    int64_t elements = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const Weight *weight = &weights->items[i];
        json_t *entry = put_object(list, NULL);
        put_text(entry, "name", weight->name);
        json_t *shape = put_array(entry, "shape");
        for (int axis = 0; axis < weight->shape.rank; axis++)
            put_integer(shape, NULL, weight->shape.dims[axis]);
        elements += shape_count(&weight->shape);
    }
    return elements;
}

static void put_costs(json_t *report, const ampc_trainer *trainer) {
    double steps = (double)trainer->spent.steps;
    put_real(report, "seconds_per_step", trainer->spent.seconds / steps);
    if (trainer->profile)
        put_profile(put_array(report, "profile"), trainer->stepper.graph->model, trainer->profile,
                    "ms", 1e3 / steps);
    put_integer(report, "ranks", trainer->ranks.others + 1);
    if (trainer->ranks.others) {
        put_real(report, "reduced_bytes_per_step", (double)trainer->spent.reduce_bytes / steps);
        put_real(report, "reduce_seconds_per_step", trainer->spent.reduce_seconds / steps);
    }
}

const char *trainer_report(Arena *arena, const ampc_trainer *trainer) {
    const Place *place = &trainer->place;
    const Training *training = trainer->training;
    json_t *report = json_own(arena, json_object());
    put_integer(report, "steps", place->steps);
    put_integer(report, "skipped", place->steps - trainer->optimizer.updates);
    put_real(report, "epochs",
             (double)place->epoch + (double)place->row / (double)MAX(place->rows, 1));
    put_real(report, "loss", place->loss);
    put_real(report, "scale", trainer->scaler.scaler.scale);
    put_real(report, "validation_loss", trainer->validation.loss);
    put_real(report, "validation_accuracy", trainer->validation.accuracy);
    put_costs(report, trainer);
    put_json(report, "settings", json_incref(trainer->settings_json));
    put_integer(report, "frozen_weights", (int64_t)training->frozen_count);
    put_integer(report, "frozen_elements", training->frozen_values);
    put_integer(report, "trained_elements", put_weights(report, "trained", &training->parameters));
    put_weights(report, "statistics", &training->statistics);
    return json_lines(arena, report);
}
