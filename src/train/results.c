// What a trainer has to show: its weights, its model and its report.

#include "compile/session.h"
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
    json_t *report = json_own(arena, json_object());
    put_integer(report, "steps", place->steps);
    put_integer(report, "skipped", place->steps - trainer->optimizer.updates);
    put_real(report, "epochs",
             (double)place->epoch + (double)place->row / (double)MAX(place->rows, 1));
    put_real(report, "loss", place->loss);
    put_real(report, "scale", trainer->scaler.scaler.scale);
    Scores written = trainer->best.step ? trainer->best.scores : trainer->validation;
    put_real(report, "validation_loss", written.loss);
    put_real(report, "validation_accuracy", written.accuracy);
    if (trainer->best.step)
        put_integer(report, "best_step", trainer->best.step);
    put_costs(report, trainer);
    put_json(report, "settings", json_incref(trainer->settings_json));
    put_overview(report, trainer);
    return json_lines(arena, report);
}
