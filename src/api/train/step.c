// A step: gradients from some batches, their sum over the ranks, and an update if all is finite.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "api/train/dataset.h"
#include "base/budget.h"
#include "runtime/backend.h"
#include "runtime/train/overflow.h"
#include "runtime/train/vectors.h"

static void copy_vector(float *to, const float *from, const Bank *bank) {
    memcpy(to, from, (size_t)bank->count * sizeof *to);
}

static void begin_step(ampc_trainer *trainer) {
    trainer->tally = (Tally){0};
    copy_vector(trainer->pending_statistics, trainer->statistics.values, &trainer->statistics);
}

// Runs a batch and counts it in the tally, all but its gradients.
static Tensor *tally_batch(Arena *arena, ampc_trainer *trainer, const BatchRun *run,
                           double *terms) {
    Tensor *outputs = run_batch(arena, trainer, run);
    *terms = batch_terms(trainer, run, outputs);
    Tally *tally = &trainer->tally;
    tally->loss += *terms * tensor_real(&outputs[run->runner->graph->loss_output], 0);
    tally->terms += *terms;
    tally->rows += (double)run->selection.count;
    tally->batches++;
    copy_vector(trainer->pending_statistics, trainer->next_statistics, &trainer->statistics);
    return outputs;
}

// Batches count by their terms, so that any split of the rows gives the gradient of their mean. The
// first sets the unit, which spares it a pass.
static void accumulate(ampc_trainer *trainer, const Work *work) {
    Tally *tally = &trainer->tally;
    const Bank *bank = &trainer->parameters;
    BatchRun run = {&trainer->stepper, work->rows};
    for (WorkCursor cursor = {0}; work_next(trainer, work, &cursor, &run.selection); run.number++) {
        bool is_first = tally->gradient_terms == 0;
        if (!is_first && !trainer->more_gradients)
            trainer->more_gradients = bank_vector(trainer->arena, bank);
        run.gradients = is_first ? trainer->gradients : trainer->more_gradients;
        Arena *scratch = scratch_arena();
        double terms = 0;
        tally_batch(scratch, trainer, &run, &terms);
        arena_free(scratch);
        if (is_first)
            tally->gradient_terms = terms;
        else
            vector_add_scaled(trainer->gradients, run.gradients, bank->count,
                              (float)(terms / tally->gradient_terms));
    }
    if (tally->batches == 0)
        memset(trainer->gradients, 0, (size_t)bank->count * sizeof(float));
}

static void describe_overflow(ampc_trainer *trainer, Overflow overflow) {
    const TrainingGraph *graph = trainer->stepper.graph;
    const Node *node = overflow.value->producer, *source = graph->sources[node->id];
    bool is_backward = graph->is_backward[node->id];
    bool is_half = dtype_in(overflow.value->type.dtype, HALVES);
    Arena *scratch = scratch_arena();
    Text text = text_new(scratch);
    if (trainer->ranks.others)
        text_add(&text, "on rank %d, ", trainer->ranks.rank);
    text_add(&text, "%s '%s' %s in ", dtype_name(overflow.value->type.dtype), overflow.value->name,
             overflow.is_nan ? "became NaN" : "overflowed");
    if (source)
        text_add(&text, "%snode '%s' (%s)", is_backward ? "the gradient of " : "",
                 node_label(source), source->op_type);
    else
        text_add(&text, "%sthe loss", is_backward ? "the gradient of " : "");
    Tally *tally = &trainer->tally;
    snprintf(tally->overflow, sizeof tally->overflow, "%s", text.chars);
    if (source && is_half)
        snprintf(tally->remedy, sizeof tally->remedy, "keep it in fp32 with --deny 'node:%s'",
                 node_label(source));
    arena_free(scratch);
}

// Runs the batches again, watched, so that good steps pay nothing. It spoils the gradients.
static void find_overflow(ampc_trainer *trainer, const Work *work, int64_t first_number) {
    Overflow first = {0};
    Watcher watcher = overflow_watcher(&first);
    BatchRun run = {&trainer->stepper, work->rows, .number = first_number,
                    .gradients = trainer->gradients, .watcher = &watcher};
    for (WorkCursor cursor = {0}; !first.value && work_next(trainer, work, &cursor, &run.selection);
         run.number++) {
        Arena *scratch = scratch_arena();
        run_batch(scratch, trainer, &run);
        arena_free(scratch);
    }
    if (first.value)
        describe_overflow(trainer, first);
}

// Leaves every rank with the same gradients and statistics, and so with the same verdict on them.
static Gradient combine(ampc_trainer *trainer, double *loss) {
    const Tally *tally = &trainer->tally;
    Ranks *ranks = &trainer->ranks;
    enum { LOSS, TERMS, ROWS, SUMS };
    double sums[SUMS] = {tally->loss, tally->terms, tally->rows};
    ranks_sum(ranks, sums, SUMS);
    *loss = sums[TERMS] > 0 ? sums[LOSS] / sums[TERMS] : 0;
    double share = sums[TERMS] > 0 ? tally->gradient_terms / sums[TERMS] : 0;
    int64_t count = trainer->parameters.count;
    if (ranks->others) {
        // They travel scaled, which keeps them in the range of a half type.
        ranks_sum_vector(ranks, trainer->gradients, count, (float)share,
                         settings_reduce_dtype(&trainer->settings));
        if (sums[ROWS] > 0)
            ranks_sum_vector(ranks, trainer->pending_statistics, trainer->statistics.count,
                             (float)(tally->rows / sums[ROWS]), DTYPE_F32);
        share = 1;
    }
    double factor = share / trainer->scaler.scaler.scale;
    return (Gradient){trainer->gradients, factor,
                      vector_norm(trainer->gradients, count, (float)factor)};
}

static void keep_text(char *to, Arena *arena, Ranks *ranks, const char *ours) {
    const char *text = ranks_first_text(arena, ranks, *ours ? ours : NULL);
    snprintf(to, MESSAGE_SIZE, "%s", text ? text : "");
}

// The work, which may be null, is where to look for an overflow.
static void conclude(ampc_trainer *trainer, const Work *work) {
    Place *place = &trainer->place;
    Bank *statistics = &trainer->statistics;
    double rate = schedule_rate(&trainer->schedule, place->steps, trainer->planned_steps), loss = 0;
    Gradient gradient = combine(trainer, &loss);
    Tensor pending = {TENSOR_DENSE, DTYPE_F32, SHAPE(statistics->count),
                      trainer->pending_statistics};
    bool is_finite =
        isfinite(loss) && isfinite(gradient.norm) && tensor_finiteness(&pending) == ALL_FINITE;
    if (is_finite) {
        optimizer_update(&trainer->optimizer, trainer->parameters.values, gradient, rate);
        copy_vector(statistics->values, trainer->pending_statistics, statistics);
    } else {
        if (work)
            find_overflow(trainer, work, 0);
        Arena *scratch = scratch_arena();
        keep_text(trainer->overflow, scratch, &trainer->ranks, trainer->tally.overflow);
        keep_text(trainer->remedy, scratch, &trainer->ranks, trainer->tally.remedy);
        arena_free(scratch);
    }
    place->steps++;
    place->loss = loss;
    trainer->last_step =
        (ampc_step){.step = place->steps,
                    .steps = trainer->planned_steps,
                    .loss = loss,
                    .scale = trainer->scaler.scaler.scale,
                    .learning_rate = rate,
                    .gradient_norm = gradient.norm,
                    .skipped = !is_finite,
                    .overflow = !is_finite && *trainer->overflow ? trainer->overflow : NULL,
                    .validation_loss = NAN,
                    .validation_accuracy = NAN};
    scaler_adjust(&trainer->scaler.scaler, is_finite);
    begin_step(trainer);
}

static void require_schedule(const ampc_trainer *trainer) {
    if (trainer->schedule.is_cosine && trainer->place.steps >= trainer->planned_steps)
        fail_as(STATUS_USAGE,
                "the cosine schedule has no step %" PRId64
                ": set \"steps\" to all that will be taken",
                trainer->place.steps + 1);
}

void take_step(ampc_trainer *trainer, const Work *work) {
    require_schedule(trainer);
    double start = clock_seconds();
    Ranks before = trainer->ranks;
    begin_step(trainer);
    accumulate(trainer, work);
    conclude(trainer, work);
    trainer->spent.steps++;
    trainer->spent.seconds += clock_seconds() - start;
    trainer->spent.reduce_seconds += trainer->ranks.seconds - before.seconds;
    trainer->spent.reduce_bytes += trainer->ranks.bytes - before.bytes;
}

void require_progress(const ampc_trainer *trainer) {
    const Scaler *scaler = &trainer->scaler.scaler;
    if (!scaler_is_stuck(scaler))
        return;
    fail("step %" PRId64 ": overflow persists, for %" PRId64
         " steps at the %s loss scale %g: %s; %s%s",
         trainer->place.steps, scaler->stuck_steps, scaler_is_dynamic(scaler) ? "minimum" : "fixed",
         scaler->scale, *trainer->overflow ? trainer->overflow : "the gradients are not finite",
         *trainer->remedy ? trainer->remedy : "try a lower --lr, or --clip-norm",
         scaler->scale > 1 ? ", or allow a lower scale" : "");
}

static Work callers_work(const ampc_trainer *trainer, const Rows *rows, int64_t parts) {
    int64_t unit = MAX(trainer->training->fixed_batch, 1), units = rows->count / unit;
    return (Work){rows, {NULL, 0, rows->count}, MAX((units + parts - 1) / parts, 1) * unit};
}

ampc_status ampc_trainer_step(ampc_trainer *trainer, const ampc_tensor *batch, size_t count,
                              const ampc_step **step, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, trainer_options(trainer))))
        return failed(&entry, error);
    REQUIRE(trainer);
    const ampc_dataset *data = batch_from_caller(scratch_arena(), trainer, batch, count);
    if (!trainer->has_agreed)
        require_agreement(trainer, NULL, NULL);
    Work work = callers_work(trainer, &data->rows, trainer->settings.accumulate);
    take_step(trainer, &work);
    require_progress(trainer);
    if (step)
        *step = &trainer->last_step;
    return succeeded(&entry);
}

static Runner *full_stepper(ampc_trainer *trainer) {
    if (!trainer->full_stepper.graph) {
        Arena *arena = scratch_arena();
        TrainingRequest request = trainer->request;
        request.wants_outputs = true;
        trainer->full_stepper = runner_new(
            arena, &training_new(arena, trainer->model, &request, backend_half_weights)->step);
        arena_move(arena, trainer->arena);
    }
    return &trainer->full_stepper;
}

static ampc_tensors *model_outputs(Arena *arena, const ampc_trainer *trainer, Tensor *outputs) {
    const TrainingGraph *graph = trainer->full_stepper.graph;
    NamedTensors named = {0};
    for (size_t i = 0; i < graph->model_output_count; i++)
        PUSH(arena, named,
             (NamedTensor){trainer->model->graph->outputs[i].value->name,
                           outputs[graph->model_output + i]});
    return tensors_for_caller(arena, named);
}

static void release_tensors(void *holder) {
    ampc_tensors_free(*(ampc_tensors **)holder);
}

static void differentiate(ampc_trainer *trainer, const Rows *rows, double *loss,
                          ampc_tensors **gradients, ampc_tensors **outputs) {
    int64_t fixed = trainer->training->fixed_batch;
    if (rows->count == 0 || (fixed && rows->count != fixed))
        fail("the batch has %" PRId64 " rows, but the model takes %s%" PRId64, rows->count,
             fixed ? "" : "at least ", MAX(fixed, 1));
    if (trainer->tally.gradient_terms > 0 || trainer->tally.batches == 0)
        begin_step(trainer); // what is there is left from a step that failed
    const Bank *bank = &trainer->parameters;
    Arena *output_arena = scratch_arena(), *arena = scratch_arena(), *undo = scratch_arena();
    Work work = callers_work(trainer, rows, 1);
    BatchRun run = {outputs ? full_stepper(trainer) : &trainer->stepper, rows, work.selection,
                    trainer->tally.batches, bank_vector(arena, bank)};
    double terms = 0;
    Tensor *results = tally_batch(output_arena, trainer, &run, &terms);
    vector_scale(run.gradients, bank->count, 1 / trainer->scaler.scaler.scale);
    double value = tensor_real(&results[run.runner->graph->loss_output], 0);
    if (!isfinite(value + vector_norm(run.gradients, bank->count, 1)) && !*trainer->tally.overflow)
        find_overflow(trainer, &work, run.number);

    NamedTensors list = {0};
    bank_list(arena, bank, run.gradients, "", &list);
    ampc_tensors **made = NEW(undo, ampc_tensors *);
    arena_defer(undo, release_tensors, (void *)made);
    *made = gradients ? tensors_for_caller(arena, list) : NULL;
    if (outputs)
        *outputs = model_outputs(output_arena, trainer, results);
    if (gradients)
        *gradients = *made;
    *made = NULL;
    if (loss)
        *loss = value;
}

ampc_status ampc_trainer_gradients(ampc_trainer *trainer, const ampc_tensor *batch, size_t count,
                                   double *loss, ampc_tensors **gradients, ampc_tensors **outputs,
                                   ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, trainer_options(trainer))))
        return failed(&entry, error);
    REQUIRE(trainer);
    differentiate(trainer, &batch_from_caller(scratch_arena(), trainer, batch, count)->rows, loss,
                  gradients, outputs);
    return succeeded(&entry);
}

static void update(ampc_trainer *trainer, NamedTensors gradients) {
    require_schedule(trainer);
    const Bank *bank = &trainer->parameters;
    bank_fill(bank, trainer->gradients, gradients, "", FLOATS);
    if (gradients.count != bank->weights.count)
        fail("there are %zu gradients for %zu trained weights", gradients.count,
             bank->weights.count);
    if (!trainer->has_agreed)
        require_agreement(trainer, NULL, NULL);
    Tally *tally = &trainer->tally;
    if (tally->gradient_terms > 0 || tally->batches == 0) { // they were computed elsewhere
        begin_step(trainer);
        tally->terms = 1;
    }
    tally->gradient_terms = tally->terms * trainer->scaler.scaler.scale;
    conclude(trainer, NULL);
    require_progress(trainer);
}

ampc_status ampc_trainer_update(ampc_trainer *trainer, const ampc_tensor *gradients, size_t count,
                                const ampc_step **step, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, trainer_options(trainer))))
        return failed(&entry, error);
    REQUIRE(trainer);
    update(trainer, named_from_caller(scratch_arena(), gradients, count));
    if (step)
        *step = &trainer->last_step;
    return succeeded(&entry);
}
