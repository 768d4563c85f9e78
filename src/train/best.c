// --keep-best.
#include "train/trainer.h"

bool best_offer(ampc_trainer *trainer, Scores scores) {
    Best *best = &trainer->best;
    bool is_beaten = !best->step || !(best->scores.loss <= scores.loss);
    if (!trainer->settings.keeps_best || !isfinite(scores.loss) || !is_beaten)
        return false;
    memcpy(best->parameters, trainer->parameters.values,
           (size_t)trainer->parameters.count * sizeof(float));
    memcpy(best->statistics, trainer->statistics.values,
           (size_t)trainer->statistics.count * sizeof(float));
    best->step = trainer->place.steps;
    best->scores = scores;
    return true;
}

void best_rescore(ampc_trainer *trainer, const ampc_dataset *validation) {
    if (!trainer->best.step)
        return;
    Arena *scratch = scratch_arena();
    ampc_trainer *at_best = arena_copy(scratch, trainer, 1, sizeof *trainer);
    at_best->parameters.values = trainer->best.parameters;
    at_best->statistics.values = trainer->best.statistics;
    at_best->place.steps = trainer->best.step; // from which random operators draw
    Subject subject;
    subject_open_text(&subject, validation->name);
    trainer->best.scores = evaluate(at_best, validation);
    subject_close(&subject);
    arena_free(scratch);
}
