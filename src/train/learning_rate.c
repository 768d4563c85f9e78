// Noticing that the first steps harm the model. Losses vary from batch to batch, so a high one only
// raises a suspicion. The next batch is then run with the first weights and with the present ones.
#include "train/trainer.h"

enum { FIRST_UPDATES = 20, MOST_COMPARISONS = 8 };
// By how much of itself a loss must rise to be worse, and to need no second look.
static const double WORSE = 0.25, FAR_WORSE = 4;

static bool is_above(double loss, double usual, double share) {
    return isfinite(usual) && !(loss <= usual + share * fabs(usual));
}

static double loss_on(ampc_trainer *trainer, const Work *work) {
    enum { LOSS, COUNT, SUMS };
    double sums[SUMS] = {0};
    BatchRun run = {&trainer->evaluator, work->rows};
    for (WorkCursor cursor = {0}; work_next(trainer, work, &cursor, &run.selection); run.number++) {
        Arena *scratch = scratch_arena();
        const Tensor *outputs = run_batch(scratch, trainer, &run);
        double terms = batch_terms(trainer, &run, outputs);
        sums[LOSS] += terms * tensor_real(&outputs[run.runner->graph->loss_output], 0);
        sums[COUNT] += batch_count(trainer, &run, outputs);
        arena_free(scratch);
    }
    ranks_sum(&trainer->ranks, sums, SUMS);
    return sums[LOSS] / loss_divisor(&trainer->training->divisor, sums[COUNT]);
}

static double untrained_loss_on(ampc_trainer *trainer, const Work *work) {
    Arena *scratch = scratch_arena();
    ampc_trainer *untrained = arena_copy(scratch, trainer, 1, sizeof *trainer);
    untrained->parameters.values = trainer->gradients;
    flat_fill_initial(&untrained->parameters, untrained->parameters.values);
    untrained->statistics = flat_new(scratch, trainer->statistics.weights);
    double loss = loss_on(untrained, work);
    arena_free(scratch);
    return loss;
}

// AdamW's default of 1e-3 becomes 5e-5, at which transformers fine-tunes.
static void suggest_rate(const ampc_trainer *trainer, double before, double now) {
    double rate = trainer->schedule.peak;
    trainer_note(trainer,
                 "the first steps made the loss much worse: %.3g, where the first weights give "
                 "%.3g. The learning rate of %g may be too high for this model; try --lr %.2g",
                 now, before, rate,
                 rate / (trainer->settings.optimizer == OPTIMIZER_SGD ? 10 : 20));
}

static RateWatch compare(ampc_trainer *trainer, const Work *work, RateWatch watch) {
    double before = untrained_loss_on(trainer, work), now = loss_on(trainer, work);
    executor_trim(trainer->evaluator.executor);
    watch.worse_in_a_row = is_above(now, before, WORSE) ? watch.worse_in_a_row + 1 : 0;
    bool is_far_worse = is_above(now, before, FAR_WORSE) &&
                        is_above(trainer->last_step.loss, watch.usual_loss, FAR_WORSE);
    bool is_harmed = is_far_worse || watch.worse_in_a_row == 2;
    if (is_harmed)
        suggest_rate(trainer, before, now);
    watch.usual_loss = fmax(watch.usual_loss, before);
    watch.is_open = ++watch.comparisons < MOST_COMPARISONS && !is_harmed;
    return watch;
}

void watch_learning_rate(ampc_trainer *trainer, const Work *work) {
    const ampc_step *last = &trainer->last_step;
    RateWatch watch = trainer->rate_watch;
    int64_t updates = trainer->optimizer.updates;
    if (!watch.is_open || watch.step == last->step ||
        updates > trainer->schedule.warmup + FIRST_UPDATES)
        return;
    watch.step = last->step;
    if (updates == !last->skipped) // the last step still had the first weights
        watch.usual_loss =
            isfinite(last->loss) ? fmax(watch.usual_loss, last->loss) : watch.usual_loss;
    else if (is_above(last->loss, watch.usual_loss, WORSE))
        watch = compare(trainer, work, watch);
    else
        watch.worse_in_a_row = 0;
    trainer->rate_watch = watch;
}
