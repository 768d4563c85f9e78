#include <math.h>

#include "train/trainer.h"

void history_add(Arena *arena, History *history, const ampc_step *step) {
    size_t points = history->points.count, events = history->events.count;
    if (step->step == 0)
        return;
    if (!points || history->points.items[points - 1].step != step->step)
        PUSH(arena, history->points, (Point){step->step, (float)step->loss, (float)step->scale});
    if (events && history->events.items[events - 1].step == step->step)
        history->events.count--;
    if (!step->skipped && isnan(step->validation_loss))
        return;
    ampc_step event = *step;
    event.overflow = step->overflow ? arena_format(arena, "%s", step->overflow) : NULL;
    PUSH(arena, history->events, event);
}
