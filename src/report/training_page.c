#include <math.h>

#include "ir/clone.h"
#include "report/page.h"
#include "train/trainer.h"

static void put_triple(json_t *list, int64_t step, double first, double second) {
    json_t *triple = put_array(list, NULL);
    put_integer(triple, NULL, step);
    put_real(triple, NULL, first);
    put_real(triple, NULL, second);
}

static void put_history(json_t *data, const History *history) {
    json_t *steps = put_array(data, "steps");
    for (size_t i = 0; i < history->points.count; i++) {
        const Point *point = &history->points.items[i];
        put_triple(steps, point->step, point->loss, point->scale);
    }
    json_t *skipped = put_array(data, "skipped"), *validation = put_array(data, "validation");
    for (size_t i = 0; i < history->events.count; i++) {
        const ampc_step *event = &history->events.items[i];
        if (!isnan(event->validation_loss))
            put_triple(validation, event->step, event->validation_loss, event->validation_accuracy);
        if (!event->skipped)
            continue;
        json_t *skip = put_object(skipped, NULL);
        put_integer(skip, "step", event->step);
        put_real(skip, "scale", event->scale);
        if (event->overflow)
            put_text(skip, "overflow", event->overflow);
    }
}

static void put_forward_plan(Arena *arena, json_t *data, const ampc_trainer *trainer) {
    const Policy *policy = &trainer->request.policy;
    Plan *plan = plan_new(arena, model_clone(arena, trainer->model), policy);
    plan_inherit(plan, trainer->request.plan);
    plan_decide(plan, &(Progress){0});
    plan_apply(plan);
    put_text(data, "dtype", dtype_name(policy->half));
    page_put_plan(data, plan);
}

void save_training_page(const ampc_trainer *trainer, const char *path) {
    Arena *arena = scratch_arena();
    json_t *data = page_data_new(arena, "train", trainer->source->path);
    put_history(data, &trainer->history);
    put_forward_plan(arena, data, trainer);
    Page page = page_new(arena, data, &trainer->files);
    page_save(&page, path);
}
