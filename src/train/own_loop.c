// Steps and their halves, on batches that the caller brings.
#include <inttypes.h>
#include <math.h>

#include "runtime/optim/vectors.h"
#include "train/step.h"

static Work callers_work(const ampc_trainer *trainer, const Rows *rows, int64_t parts) {
    int64_t unit = MAX(trainer->training->fixed_batch, 1), units = rows->count / unit;
    return (Work){rows, {NULL, 0, rows->count}, MAX((units + parts - 1) / parts, 1) * unit};
}

void trainer_step(ampc_trainer *trainer, const Rows *rows) {
    if (!trainer->has_agreed)
        require_agreement(trainer, NULL, NULL);
    Work work = callers_work(trainer, rows, trainer->settings.accumulate);
    take_step(trainer, &work);
    require_progress(trainer);
}

static Runner *full_stepper(ampc_trainer *trainer) {
    if (!trainer->full_stepper.graph) {
        Arena *arena = scratch_arena();
        TrainingRequest request = trainer->request;
        request.wants_outputs = true;
        trainer->full_stepper =
            runner_new(arena, pipeline_step(arena, trainer->model, trainer->training, &request,
                                            &trainer->frozen));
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

void trainer_gradients(ampc_trainer *trainer, const Rows *rows, double *loss,
                       ampc_tensors **gradients, ampc_tensors **outputs) {
    int64_t fixed = trainer->training->fixed_batch;
    if (rows->count == 0 || (fixed && rows->count != fixed))
        fail("the batch has %" PRId64 " rows, but the model takes %s%" PRId64, rows->count,
             fixed ? "" : "at least ", MAX(fixed, 1));
    if (rows->is_ragged && !rows->padding)
        fail("the batch's rows differ in length, and padding would change the loss; give rows of "
             "one length at a time");
    Undo *undo = undo_open(trainer);
    if (trainer->tally.batches == 0)
        begin_step(trainer);
    const FlatWeights *flat = &trainer->parameters;
    Arena *output_arena = scratch_arena(), *arena = scratch_arena(), *holder = scratch_arena();
    Work work = callers_work(trainer, rows, 1);
    BatchRun run = {outputs ? full_stepper(trainer) : &trainer->stepper, rows, work.selection,
                    trainer->tally.batches, flat_vector(arena, flat)};
    double terms = 0;
    Tensor *results = tally_batch(output_arena, trainer, &run, &terms);
    vector_scale(run.gradients, flat->count, 1 / trainer->scaler.scaler.scale);
    double value = tensor_real(&results[run.runner->graph->loss_output], 0);
    if (!isfinite(value + vector_norm(run.gradients, flat->count, 1)) && !*trainer->tally.overflow)
        find_overflow(trainer, &work, run.number);

    NamedTensors list = {0};
    flat_list(arena, flat, run.gradients, "", &list);
    ampc_tensors *made = tensors_for_caller(arena, list);
    arena_move(arena, holder); // until nothing can fail
    if (outputs)
        *outputs = model_outputs(output_arena, trainer, results);
    undo_cancel(undo);
    if (gradients) {
        arena_move(arena, NULL);
        *gradients = made;
    }
    if (loss)
        *loss = value;
}

void trainer_update(ampc_trainer *trainer, NamedTensors gradients) {
    require_schedule(trainer);
    const FlatWeights *flat = &trainer->parameters;
    flat_fill(flat, trainer->gradients, gradients, "", FLOATS);
    if (gradients.count != flat->weights.count)
        fail("there are %zu gradients for %zu trained weights", gradients.count,
             flat->weights.count);
    if (!trainer->has_agreed)
        require_agreement(trainer, NULL, NULL);
    Tally *tally = &trainer->tally;
    Undo *undo = undo_open(trainer);
    if (tally->batches == 0) { // they were computed elsewhere
        begin_step(trainer);
        tally->count = 1;
    }
    tally->gradient_terms =
        loss_divisor(&trainer->training->divisor, tally->count) * trainer->scaler.scaler.scale;
    conclude_step(trainer, NULL);
    undo_cancel(undo);
    require_progress(trainer);
}
