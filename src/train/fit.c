// Epochs, and a whole run with its log, validation and checkpoints.
#include <inttypes.h>
#include <math.h>

#include "base/output_file.h"
#include "runtime/optim/fingerprint.h"
#include "train/dataset.h"
#include "train/log.h"
#include "train/step.h"

typedef struct {
    ampc_trainer *trainer;
    const ampc_dataset *data, *validation;
    int64_t *order; // of the rows in `order_epoch`; null for their own
    int64_t order_epoch;
    StepLog *log;
    bool is_stopped, is_validated;
} Run;

static int64_t rows_per_step(const ampc_trainer *trainer) {
    return trainer->settings.batch_size * trainer->settings.accumulate;
}

static int64_t plan_steps(const ampc_trainer *trainer, int64_t rows) {
    const Place *place = &trainer->place;
    if (trainer->settings.steps)
        return trainer->settings.steps;
    int64_t size = rows_per_step(trainer), left = MAX(trainer->settings.epochs, 1) - place->epoch;
    if (left <= 0)
        return place->steps;
    int64_t this_epoch = (rows - place->row - 1) / size + 1, each_later = (rows - 1) / size + 1;
    if ((double)left * (double)each_later > 1e15)
        fail_as(STATUS_USAGE, "that many epochs are more steps than can be counted");
    return place->steps + this_epoch + (left - 1) * each_later;
}

static Run run_new(ampc_trainer *trainer, const ampc_dataset *data,
                   const ampc_dataset *validation) {
    dataset_require_fit(data, trainer);
    if (validation)
        dataset_require_fit(validation, trainer);
    require_agreement(trainer, data, validation);
    Place *place = &trainer->place;
    int64_t rows = data->rows.count;
    if (place->row > 0 && place->rows != rows)
        fail("%s has %" PRId64 " rows, but training stopped within an epoch of %" PRId64,
             data->name, rows, place->rows);
    place->rows = rows;
    trainer->planned_steps = plan_steps(trainer, rows);
    Run run = {trainer, data, validation, .order_epoch = -1};
    if (!trainer->settings.in_order)
        run.order = arena_buffer(scratch_arena(), (size_t)rows, sizeof *run.order);
    return run;
}

// An epoch keeps the grouping that it began with, so that it takes each row once.
static int64_t grouped_rows(const Run *run) {
    const ampc_trainer *trainer = run->trainer;
    if (!run->order || !run->data->rows.lengths || trainer->place.never_groups)
        return 0;
    if (trainer->place.row > 0)
        return trainer->place.grouped_rows;
    return trainer->settings.is_ungrouped ? 0 : rows_per_step(trainer);
}

static void order_rows(Run *run) {
    const Place *place = &run->trainer->place;
    uint64_t key = fingerprint_number(1, (uint64_t)place->seed);
    key = fingerprint_number(key, (uint64_t)place->epoch);
    rows_shuffle(run->order, place->rows, key);
    if (grouped_rows(run))
        rows_group(run->order, &run->data->rows, grouped_rows(run), key);
    run->order_epoch = place->epoch;
}

// Returns whether the step ended an epoch.
static bool advance(Run *run) {
    ampc_trainer *trainer = run->trainer;
    Place *place = &trainer->place;
    if (run->order && run->order_epoch != place->epoch)
        order_rows(run);
    Selection rows =
        selection_part((Selection){run->order, 0, place->rows}, place->row, rows_per_step(trainer));
    take_step(trainer, &(Work){&run->data->rows, rows, trainer->settings.batch_size, true});
    place->grouped_rows = grouped_rows(run);
    place->row = (place->row + rows.count) % place->rows;
    place->epoch += place->row == 0;
    return place->row == 0;
}

static void tell_of_step(Run *run) {
    ampc_trainer *trainer = run->trainer;
    const TrainingOptions *options = &trainer->options.training;
    bool wants_stop = options->on_step && options->on_step(options->step_user, &trainer->last_step);
    require_progress(trainer);
    run->is_stopped = ranks_any(&trainer->ranks, wants_stop);
}

static void validate(Run *run) {
    ampc_trainer *trainer = run->trainer;
    if (!run->validation)
        return;
    Subject subject;
    subject_open_text(&subject, run->validation->name);
    Scores scores = evaluate(trainer, run->validation);
    subject_close(&subject);
    history_add_validation(trainer->arena, &trainer->history, trainer->place.steps, scores);
    trainer->validation = scores;
    trainer->last_step.validation_loss = scores.loss;
    trainer->last_step.validation_accuracy = scores.accuracy;
    run->is_validated = true;
    if (best_offer(trainer, scores) && trainer->place.steps >= trainer->planned_steps)
        trainer->owes_checkpoint = true;
}

// The log goes to the disk first, so that it never ends before a checkpoint does.
static void save(const Run *run) {
    ampc_trainer *trainer = run->trainer;
    if (trainer->owes_checkpoint && trainer->settings.checkpoint && trainer->ranks.rank == 0) {
        step_log_sync(run->log);
        checkpoint_write(trainer, trainer->settings.checkpoint);
    }
    trainer->owes_checkpoint = false;
}

// All that follows a step. What a failure leaves undone, the next call does.
static void finish_step(Run *run) {
    ampc_trainer *trainer = run->trainer;
    if (trainer->owes_log) {
        if (trainer->place.row == 0)
            validate(run);
        step_log_add(run->log, &trainer->last_step);
        trainer->owes_log = false;
        tell_of_step(run);
    }
    trainer->owes_checkpoint |= run->is_stopped;
    save(run);
}

void training_claim_files(Claims *claims, const Settings *settings) {
    claim_input(claims, ROLE_CHECKPOINT, "is the input of --resume", settings->resume);
    claim_output(claims, ROLE_CHECKPOINT, "--checkpoint", settings->checkpoint);
    claim_output(claims, ROLE_LOG, "--log", settings->log);
    if (settings->adapters_path) {
        AdapterPaths paths = adapter_paths(claims->arena, settings->adapters_path);
        claim_output(claims, ROLE_ADAPTERS, "--save-adapters", paths.tensors);
        claim_output(claims, ROLE_ADAPTERS, "--save-adapters", paths.config);
    }
}

static void open_files(Run *run) {
    const Settings *settings = &run->trainer->settings;
    if (settings->checkpoint) // a path that cannot be written shows now, not hours later
        output_path_try(settings->checkpoint);
    if (settings->adapters_path)
        try_adapter_paths(settings->adapters_path);
    if (settings->log)
        run->log = step_log_open(scratch_arena(), settings->log,
                                 run->trainer->place.steps - run->trainer->owes_log);
}

void trainer_fit(ampc_trainer *trainer, const ampc_dataset *data, const ampc_dataset *validation) {
    if (trainer->settings.keeps_best && !validation)
        fail_as(STATUS_USAGE, "--keep-best needs --validate, to tell which weights are the best");
    // The data may have been opened for another trainer, and the paths may lead elsewhere by now.
    claims_add(&trainer->files, &data->files);
    if (validation)
        claims_add(&trainer->files, &validation->files);
    training_claim_files(&trainer->files, &trainer->settings);
    Run run = run_new(trainer, data, validation);
    const Place *place = &trainer->place;
    if (place->steps >= trainer->planned_steps && !trainer->owes_log && !trainer->owes_checkpoint)
        trainer_note(trainer, "%" PRId64 " steps are done already; ask for more with --%s",
                     place->steps, trainer->settings.steps ? "steps" : "epochs");
    if (trainer->ranks.rank == 0)
        open_files(&run);
    best_rescore(trainer, validation);
    finish_step(&run);
    // A checkpoint may have been written between an epoch's last step and its validation.
    if (trainer->settings.keeps_best && place->steps > 0 && place->row == 0 &&
        !history_has_validation(&trainer->history, place->steps))
        validate(&run);
    while (place->steps < trainer->planned_steps && !run.is_stopped) {
        advance(&run);
        run.is_validated = false;
        trainer->owes_log = true;
        trainer->owes_checkpoint = place->steps == trainer->planned_steps ||
                                   place->steps % trainer->settings.checkpoint_every == 0;
        finish_step(&run);
    }
    if (!run.is_validated && !run.is_stopped)
        validate(&run);
    save(&run); // if that found the best weights
    if (trainer->settings.adapters_path && trainer->ranks.rank == 0)
        trainer_save_adapters(trainer, trainer->settings.adapters_path);
    // This also holds the others back until rank 0 has written the checkpoint.
    require_agreement(trainer, NULL, NULL);
}

double trainer_epoch(ampc_trainer *trainer, const ampc_dataset *data) {
    Run run = run_new(trainer, data, NULL);
    double sum = 0, count = 0;
    for (bool has_ended = false; !has_ended && !run.is_stopped;) {
        has_ended = advance(&run);
        if (isfinite(trainer->place.loss)) {
            sum += trainer->place.loss;
            count++;
        }
        tell_of_step(&run);
    }
    return sum / count;
}
