// Noticing that the first steps harm the model. Losses vary from batch to batch, so a high one only
// raises a suspicion. Its batch is then evaluated with the first weights and with the present ones.
#include "train/trainer.h"

enum { FIRST_UPDATES = 20, MOST_COMPARISONS = 8 };

// A model that starts from scratch may see its loss triple for a few steps, and be none the worse.
static const struct {
    double factor;
    int steps;
    enum { ANY_MODEL, FITTED, PRETRAINED } is_for;
} RULES[HARM_RULES] = {{1.25, 2, PRETRAINED},
                       {1.5, 1, PRETRAINED},
                       {2, 2, FITTED},
                       {3, 1, FITTED},
                       {2, 5},
                       {5, 2},
                       {20, 1}};

// First weights are drawn from a normal or a uniform distribution, and training gives heavier
// tails.
static bool has_heavy_tails(const float *weights, int64_t count) {
    double second = 0, fourth = 0;
    for (int64_t i = 0; i < count; i++) {
        double square = (double)weights[i] * weights[i];
        second += square / (double)count;
        fourth += square * square / (double)count;
    }
    double standard_error = sqrt(24 / (double)count); // of a normal sample's kurtosis, which is 3
    return fourth > (3.1 + 8 * standard_error) * second * second;
}

static bool looks_pretrained(const FlatWeights *flat) {
    enum { FEWEST = 1024, MOST = 1 << 16 };
    for (size_t i = 0; i < flat->weights.count; i++) {
        Tensor weight = flat_tensor(flat, flat->values, i);
        if (weight.shape.rank > 1 && tensor_count(&weight) >= FEWEST &&
            has_heavy_tails(weight.data, MIN(tensor_count(&weight), MOST)))
            return true;
    }
    return false;
}

// A cross-entropy near 0 can multiply while no prediction changes.
static bool is_worse(const ampc_trainer *trainer, double loss, double usual, double factor) {
    LossKind kind = (LossKind)trainer->settings.loss;
    double least = loss_takes_classes(kind) || kind == LOSS_BCE ? 0.1 : 0;
    return isfinite(usual) && !(loss <= usual + fmax((factor - 1) * fabs(usual), least));
}

static bool breaks_rule(const ampc_trainer *trainer, const RateWatch *watch, size_t i,
                        double loss) {
    const bool applies[] = {
        [ANY_MODEL] = true, [FITTED] = watch->may_be_fitted, [PRETRAINED] = watch->is_pretrained};
    return applies[RULES[i].is_for] && is_worse(trainer, loss, watch->usual_loss, RULES[i].factor);
}

// The gradients lend their memory, so that a run that fits still fits.
static double untrained_loss_on(ampc_trainer *trainer, const Work *work) {
    Arena *scratch = scratch_arena();
    ampc_trainer *untrained = arena_copy(scratch, trainer, 1, sizeof *trainer);
    untrained->parameters.values = trainer->gradients;
    flat_fill_initial(&untrained->parameters, untrained->parameters.values);
    untrained->statistics = flat_new(scratch, trainer->statistics.weights);
    double loss = evaluate_work(untrained, work, (Progress){0}).loss;
    arena_free(scratch);
    return loss;
}

// A small model shows no tails, but if it has learned, it does far worse on other rows' labels.
static bool looks_fitted(ampc_trainer *trainer, Work work, double untrained_loss) {
    work.mismatches_labels = true;
    return is_worse(trainer, untrained_loss_on(trainer, &work), untrained_loss, 2);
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

static void compare(ampc_trainer *trainer, RateWatch *watch, const Work *work, double loss) {
    executor_trim(trainer->stepper.executor);
    double now = evaluate_work(trainer, work, (Progress){0}).loss;
    double before = untrained_loss_on(trainer, work);
    watch->may_be_fitted = watch->may_be_fitted && looks_fitted(trainer, *work, before);
    executor_trim(trainer->evaluator.executor);
    watch->usual_loss = fmax(watch->usual_loss, before);
    bool is_harmed = false;
    for (size_t i = 0; i < HARM_RULES; i++) {
        bool is_broken = isfinite(before) && breaks_rule(trainer, watch, i, loss) &&
                         breaks_rule(trainer, watch, i, now);
        watch->steps_in_a_row[i] = is_broken ? watch->steps_in_a_row[i] + 1 : 0;
        is_harmed |= watch->steps_in_a_row[i] >= RULES[i].steps;
    }
    if (is_harmed)
        suggest_rate(trainer, before, now);
    watch->is_open = ++watch->comparisons < MOST_COMPARISONS && !is_harmed;
}

bool watch_learning_rate(ampc_trainer *trainer, RateWatch *watch, const Work *work, double loss) {
    int64_t updates = trainer->optimizer.updates;
    if (!watch->is_open || updates > trainer->schedule.warmup + FIRST_UPDATES)
        return false;
    if (updates == 0) {
        watch->is_pretrained = looks_pretrained(&trainer->parameters);
        watch->may_be_fitted = !watch->is_pretrained && trainer->settings.loss != LOSS_MODEL;
        watch->usual_loss = isfinite(loss) ? fmax(watch->usual_loss, loss) : watch->usual_loss;
        return false;
    }
    for (size_t i = 0; i < HARM_RULES; i++)
        if (breaks_rule(trainer, watch, i, loss)) {
            compare(trainer, watch, work, loss);
            return true;
        }
    memset(watch->steps_in_a_row, 0, sizeof watch->steps_in_a_row);
    return false;
}
