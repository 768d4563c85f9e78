// The losses, scales, skips and validations of a run.
#include "train/trainer.h"

static ampc_step *event_at(const History *history, int64_t step) {
    size_t count = history->events.count;
    return count && history->events.items[count - 1].step == step
               ? &history->events.items[count - 1]
               : NULL;
}

void history_add(Arena *arena, History *history, const ampc_step *step) {
    PUSH(arena, history->points, (Point){step->step, (float)step->loss, (float)step->scale});
    if (!step->skipped)
        return;
    history->points.count--; // until nothing can fail
    ampc_step event = *step;
    event.overflow = step->overflow ? arena_format(arena, "%s", step->overflow) : NULL;
    PUSH(arena, history->events, event);
    history->points.count++;
}

void history_add_validation(Arena *arena, History *history, int64_t step, Scores scores) {
    if (step == 0)
        return;
    if (!event_at(history, step))
        PUSH(arena, history->events, (ampc_step){.step = step});
    ampc_step *event = event_at(history, step);
    event->validation_loss = scores.loss;
    event->validation_accuracy = scores.accuracy;
}

bool history_has_validation(const History *history, int64_t step) {
    const ampc_step *event = event_at(history, step);
    return event && !isnan(event->validation_loss);
}

// ---- In a checkpoint

Tensor history_points(Arena *arena, const History *history) {
    size_t count = history->points.count;
    float *pairs = NEW_ARRAY(arena, float, 2 * count);
    for (size_t i = 0; i < count; i++) {
        pairs[2 * i] = history->points.items[i].loss;
        pairs[2 * i + 1] = history->points.items[i].scale;
    }
    return (Tensor){TENSOR_DENSE, DTYPE_F32, SHAPE((int64_t)count, 2), pairs};
}

json_t *history_events(Arena *arena, const History *history) {
    json_t *object = json_own(arena, json_object()), *list = put_array(object, "events");
    for (size_t i = 0; i < history->events.count; i++) {
        const ampc_step *event = &history->events.items[i];
        json_t *entry = put_object(list, NULL);
        put_integer(entry, "step", event->step);
        if (event->skipped)
            put_real(entry, "skipped_at_scale", event->scale);
        if (event->overflow)
            put_text(entry, "overflow", event->overflow);
        if (!isnan(event->validation_loss))
            put_real(entry, "validation_loss", event->validation_loss);
        if (!isnan(event->validation_accuracy))
            put_real(entry, "validation_accuracy", event->validation_accuracy);
    }
    return object;
}

static ampc_step read_event(Arena *arena, const json_t *entry) {
    const json_t *scale = json_object_get(entry, "skipped_at_scale");
    const char *overflow = json_string_value(json_object_get(entry, "overflow"));
    return (ampc_step){.step = json_integer_value(json_object_get(entry, "step")),
                       .scale = json_number_value(scale),
                       .skipped = scale != NULL,
                       .overflow = overflow ? arena_format(arena, "%s", overflow) : NULL,
                       .validation_loss = real_or_nan(json_object_get(entry, "validation_loss")),
                       .validation_accuracy =
                           real_or_nan(json_object_get(entry, "validation_accuracy"))};
}

History history_read(Arena *arena, const Tensor *points, const json_t *events, int64_t steps) {
    if (!points || points->dtype != DTYPE_F32 || points->shape.rank != 2 ||
        points->shape.dims[0] > steps || points->shape.dims[1] != 2)
        fail("its history of losses is missing or damaged");
    History history = {0};
    for (int64_t i = 0, count = points->shape.dims[0]; i < count; i++) {
        float pair[2];
        memcpy(pair, element_at(points, 2 * i), sizeof pair);
        PUSH(arena, history.points, (Point){steps - count + i + 1, pair[0], pair[1]});
    }
    const json_t *list = json_object_get(events, "events");
    for (size_t i = 0; i < json_array_size(list); i++) {
        ampc_step event = read_event(arena, json_array_get(list, i));
        if (event.step <= (i ? history.events.items[i - 1].step : 0) || event.step > steps)
            fail("its \"history\" is damaged");
        PUSH(arena, history.events, event);
    }
    return history;
}
