#include "train/step.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/budget.h"
#include "passes/precision/naming.h"
#include "runtime/optim/overflow.h"
#include "runtime/optim/vectors.h"

static void copy_vector(float *to, const float *from, const FlatWeights *flat) {
    memcpy(to, from, (size_t)flat->count * sizeof *to);
}

struct Undo {
    Arena *arena;
    ampc_trainer *trainer; // null once it is cancelled
    Tally tally;
    float *statistics;
};

static void put_back(void *resource) {
    const Undo *undo = resource;
    if (!undo->trainer)
        return;
    undo->trainer->tally = undo->tally;
    copy_vector(undo->trainer->pending_statistics, undo->statistics, &undo->trainer->statistics);
}

Undo *undo_open(ampc_trainer *trainer) {
    Arena *arena = scratch_arena();
    Undo *undo = NEW(arena, Undo);
    *undo = (Undo){arena, trainer, trainer->tally, flat_vector(arena, &trainer->statistics)};
    copy_vector(undo->statistics, trainer->pending_statistics, &trainer->statistics);
    arena_defer(arena, put_back, undo);
    return undo;
}

void undo_cancel(Undo *undo) {
    undo->trainer = NULL;
    arena_free(undo->arena);
}

void begin_step(ampc_trainer *trainer) {
    trainer->tally = (Tally){0};
    copy_vector(trainer->pending_statistics, trainer->statistics.values, &trainer->statistics);
}

Tensor *tally_batch(Arena *arena, ampc_trainer *trainer, const BatchRun *run, double *terms) {
    Tensor *outputs = run_batch(arena, trainer, run);
    *terms = batch_terms(trainer, run, outputs);
    Tally *tally = &trainer->tally;
    tally->loss += *terms * tensor_real(&outputs[run->runner->graph->loss_output], 0);
    tally->count += batch_count(trainer, run, outputs);
    tally->rows += (double)run->selection.count;
    tally->batches++;
    copy_vector(trainer->pending_statistics, trainer->next_statistics, &trainer->statistics);
    return outputs;
}

// Batches count by their terms, so that any split of the rows gives the gradient of their mean. The
// first sets the unit, which spares it a pass.
static void accumulate(ampc_trainer *trainer, const Work *work, NodeProfile *profile) {
    Tally *tally = &trainer->tally;
    const FlatWeights *flat = &trainer->parameters;
    BatchRun run = {&trainer->stepper, work->rows, .profile = profile};
    for (WorkCursor cursor = {0}; work_next(trainer, work, &cursor, &run.selection); run.number++) {
        bool is_first = tally->gradient_terms == 0;
        if (!is_first && !trainer->more_gradients)
            trainer->more_gradients = flat_vector(trainer->arena, flat);
        run.gradients = is_first ? trainer->gradients : trainer->more_gradients;
        Arena *scratch = scratch_arena();
        double terms = 0;
        tally_batch(scratch, trainer, &run, &terms);
        arena_free(scratch);
        if (is_first)
            tally->gradient_terms = terms;
        else
            vector_add_scaled(trainer->gradients, run.gradients, flat->count,
                              (float)(terms / tally->gradient_terms));
    }
    if (tally->batches == 0)
        memset(trainer->gradients, 0, (size_t)flat->count * sizeof(float));
}

static void describe_overflow(ampc_trainer *trainer, Overflow overflow) {
    const TrainingGraph *graph = trainer->stepper.graph;
    const Node *node = overflow.value->producer, *source = node->provenance.source;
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
        snprintf(tally->remedy, sizeof tally->remedy, "keep it in fp32 with %s",
                 deny_flag_for(scratch, source));
    arena_free(scratch);
}

// A scale below the usual minimum costs precision, so it is for overflow that it really cures.
static void try_lowest_scale(ampc_trainer *trainer, const Work *work, int64_t first_number) {
    Arena *scratch = scratch_arena();
    ampc_trainer *lowest = arena_copy(scratch, trainer, 1, sizeof *trainer);
    float scale = lowest->scaler.scaler.scale = (float)trainer->scaler.scaler.rule.lowest;
    BatchRun run = {&trainer->stepper, work->rows, .number = first_number,
                    .gradients = trainer->gradients};
    bool is_finite = true;
    for (WorkCursor cursor = {0}; is_finite && work_next(trainer, work, &cursor, &run.selection);
         run.number++) {
        Arena *batch = scratch_arena();
        const Tensor *outputs = run_batch(batch, lowest, &run);
        is_finite = isfinite(tensor_real(&outputs[run.runner->graph->loss_output], 0) +
                             vector_norm(run.gradients, trainer->parameters.count, 1 / scale));
        arena_free(batch);
    }
    arena_free(scratch);
    trainer->tally.needs_lower_scale = is_finite;
    trainer->tally.overflows_at_any_scale = !is_finite;
}

void find_overflow(ampc_trainer *trainer, const Work *work, int64_t first_number) {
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
    if (!first.value)
        return;
    describe_overflow(trainer, first);
    if (scaler_may_go_lower(&trainer->scaler.scaler))
        try_lowest_scale(trainer, work, first_number);
}

// Leaves every rank with the same gradients and statistics, and so with the same verdict on them.
static Gradient combine(ampc_trainer *trainer, double *loss) {
    const Tally *tally = &trainer->tally;
    Ranks *ranks = &trainer->ranks;
    enum { LOSS, COUNT, ROWS, SUMS };
    double sums[SUMS] = {tally->loss, tally->count, tally->rows};
    ranks_sum(ranks, sums, SUMS);
    double terms = loss_divisor(&trainer->training->divisor, sums[COUNT]);
    *loss = terms != 0 ? sums[LOSS] / terms : 0;
    double share = terms != 0 ? tally->gradient_terms / terms : 0;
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

// What the ranks together know of a step that overflowed.
typedef struct {
    const char *overflow, *remedy; // null if unknown
    bool needs_lower_scale;
} Diagnosis;

static Diagnosis diagnose(Arena *arena, ampc_trainer *trainer, const Work *work) {
    const Tally *tally = &trainer->tally;
    Ranks *ranks = &trainer->ranks;
    if (work)
        find_overflow(trainer, work, 0);
    Diagnosis found = {0};
    found.overflow = ranks_first_text(arena, ranks, *tally->overflow ? tally->overflow : NULL);
    found.remedy = ranks_first_text(arena, ranks, *tally->remedy ? tally->remedy : NULL);
    found.needs_lower_scale = scaler_may_go_lower(&trainer->scaler.scaler) &&
                              ranks_any(ranks, tally->needs_lower_scale) &&
                              !ranks_any(ranks, tally->overflows_at_any_scale);
    return found;
}

static void skip_step(ampc_trainer *trainer, Diagnosis found) {
    snprintf(trainer->overflow, MESSAGE_SIZE, "%s", found.overflow ? found.overflow : "");
    snprintf(trainer->remedy, MESSAGE_SIZE, "%s", found.remedy ? found.remedy : "");
    trainer->last_step.overflow = found.overflow ? trainer->overflow : NULL;
    if (found.needs_lower_scale)
        scaler_go_lower(&trainer->scaler.scaler);
    else
        scaler_adjust(&trainer->scaler.scaler, false);
}

// The work, which may be null, is where to look for an overflow. All that can fail comes before the
// first change to the weights, the optimizer, the scaler, the place or the history.
static void apply(ampc_trainer *trainer, const Work *work, Gradient gradient, double loss) {
    Arena *scratch = scratch_arena();
    Place *place = &trainer->place;
    FlatWeights *statistics = &trainer->statistics;
    double rate = schedule_rate(&trainer->schedule, place->steps, trainer->planned_steps);
    Tensor pending = {TENSOR_DENSE, DTYPE_F32, SHAPE(statistics->count),
                      trainer->pending_statistics};
    bool is_finite =
        isfinite(loss) && isfinite(gradient.norm) && tensor_finiteness(&pending) == ALL_FINITE;
    Diagnosis found = is_finite ? (Diagnosis){0} : diagnose(scratch, trainer, work);
    ampc_step step = {.step = place->steps + 1,
                      .steps = trainer->planned_steps,
                      .loss = loss,
                      .scale = trainer->scaler.scaler.scale,
                      .learning_rate = rate,
                      .gradient_norm = gradient.norm,
                      .skipped = !is_finite,
                      .overflow = found.overflow,
                      .validation_loss = NAN,
                      .validation_accuracy = NAN};
    history_add(trainer->arena, &trainer->history, &step); // the last thing that can fail

    trainer->last_step = step;
    trainer->owes_log = false;
    place->steps++;
    place->loss = loss;
    if (is_finite) {
        watch_gradients(trainer);
        optimizer_update(&trainer->optimizer, trainer->parameters.values, gradient, rate);
        copy_vector(statistics->values, trainer->pending_statistics, statistics);
        scaler_adjust(&trainer->scaler.scaler, true);
    } else {
        skip_step(trainer, found);
    }
    begin_step(trainer);
    arena_free(scratch);
}

void conclude_step(ampc_trainer *trainer) {
    double loss = 0;
    Gradient gradient = combine(trainer, &loss);
    apply(trainer, NULL, gradient, loss);
}

void require_schedule(const ampc_trainer *trainer) {
    if (trainer->schedule.is_cosine && trainer->place.steps >= trainer->planned_steps)
        fail_as(STATUS_USAGE,
                "the cosine schedule has no step %" PRId64
                ": set \"steps\" to all that will be taken",
                trainer->place.steps + 1);
}

// The first step also planned, compiled and touched memory.
static void forget_first_costs(ampc_trainer *trainer) {
    trainer->spent = (Costs){0};
    if (trainer->profile)
        memset(trainer->profile, 0,
               trainer->stepper.graph->model->node_count * sizeof *trainer->profile);
    trainer->is_warm = true;
}

void take_step(ampc_trainer *trainer, const Work *work) {
    require_schedule(trainer);
    if (trainer->spent.steps == 1 && !trainer->is_warm)
        forget_first_costs(trainer);
    double start = clock_seconds();
    Ranks before = trainer->ranks;
    Undo *undo = undo_open(trainer);
    begin_step(trainer);
    accumulate(trainer, work, trainer->profile);
    double loss = 0;
    Gradient gradient = combine(trainer, &loss);
    RateWatch watch = trainer->rate_watch;
    if (watch_learning_rate(trainer, &watch, work, loss)) {
        start = clock_seconds(); // the step's costs are those of one pass
        before = trainer->ranks;
        begin_step(trainer);
        accumulate(trainer, work, NULL);
        gradient = combine(trainer, &loss);
    }
    apply(trainer, work, gradient, loss);
    trainer->rate_watch = watch;
    undo_cancel(undo);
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
