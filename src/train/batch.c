// Running the training graphs on batches.
#include <math.h>

#include "runtime/optim/fingerprint.h"
#include "train/tokens.h"

Runner runner_new(Arena *arena, const TrainingGraph *graph) {
    return (Runner){graph, executor_new(arena, graph->model, FOR_TRAINING)};
}

// Dropout differs by step, batch and rank, and repeats when a step is run again.
static uint64_t batch_seed(const ampc_trainer *trainer, int64_t number) {
    uint64_t seed = fingerprint_number(0, (uint64_t)trainer->place.seed);
    seed = fingerprint_number(seed, (uint64_t)trainer->place.steps);
    seed = fingerprint_number(seed, (uint64_t)number);
    return fingerprint_number(seed, (uint64_t)trainer->ranks.rank) | 1;
}

static void feed(Tensor *inputs, const FlatWeights *flat, const float *vector) {
    for (size_t i = 0; i < flat->weights.count; i++)
        inputs[i] = flat_tensor(flat, vector, i);
}

static void aim(Destination *destinations, const FlatWeights *flat, const float *vector) {
    for (size_t i = 0; i < flat->weights.count; i++) {
        Tensor tensor = flat_tensor(flat, vector, i);
        destinations[i] = (Destination){tensor.data, tensor_size(&tensor)};
    }
}

// Rows trade places with those half a batch away.
static void rotate_rows(Arena *arena, Tensor *tensor) {
    size_t size = tensor_size(tensor), rows = (size_t)tensor->shape.dims[0];
    size_t half = size / rows * (rows / 2);
    char *rotated = arena_buffer(arena, size, 1);
    memcpy(rotated, (char *)tensor->data + half, size - half);
    memcpy(rotated + size - half, tensor->data, half);
    tensor->data = rotated;
}

// The divisor matters only once the losses of several batches are joined.
static void tell_divisor(ampc_trainer *trainer) {
    const Divisor *divisor = &trainer->training->divisor;
    if (divisor->is_guess)
        trainer_note(trainer,
                     "the graph does not show one count that the model's loss is divided by, so "
                     "batches are weighted by their rows; that equals one large batch only if the "
                     "loss is a mean in which all rows count alike");
    else if (divisor->is_none)
        trainer_note(trainer, "the model's loss is a sum over the rows, so the losses of a step's "
                              "batches add up, and so do those of validation");
    trainer->has_told_divisor = true;
}

Tensor *run_batch(Arena *arena, ampc_trainer *trainer, const BatchRun *run) {
    if ((run->number > 0 || trainer->ranks.others) && !trainer->has_told_divisor)
        tell_divisor(trainer);
    const TrainingGraph *graph = run->runner->graph;
    size_t output_count = graph->model->graph->results->input_count;
    Tensor *inputs = NEW_ARRAY(arena, Tensor, graph->model->graph->inputs.count);
    Tensor *outputs = NEW_ARRAY(arena, Tensor, output_count);
    Destination *destinations = NEW_ARRAY(arena, Destination, output_count);

    rows_gather(arena, run->rows, run->selection, inputs);
    make_up_columns(arena, trainer, run->rows, inputs);
    if (run->mismatches_labels)
        rotate_rows(arena, &inputs[graph->data_count - 1]);
    inputs[graph->scale_input] =
        (Tensor){TENSOR_DENSE, DTYPE_F32, .data = &trainer->scaler.scaler.scale};
    feed(inputs + graph->parameter_input, &trainer->parameters, trainer->parameters.values);
    feed(inputs + graph->statistic_input, &trainer->statistics,
         run->gradients ? trainer->pending_statistics : trainer->statistics.values);
    if (run->gradients) {
        aim(destinations + graph->gradient_output, &trainer->parameters, run->gradients);
        aim(destinations + graph->statistic_output, &trainer->statistics, trainer->next_statistics);
    }
    executor_run(run->runner->executor, heap_new(arena), inputs, outputs,
                 &(RunOptions){.watcher = run->watcher,
                               .seed = run->seed ? run->seed : batch_seed(trainer, run->number),
                               .profile = run->profile,
                               .destinations = destinations});
    return outputs;
}

bool work_next(const ampc_trainer *trainer, const Work *work, WorkCursor *cursor,
               Selection *batch) {
    int64_t fixed = trainer->training->fixed_batch;
    for (; cursor->batch * work->batch_size < work->selection.count; cursor->batch++) {
        Selection ours =
            selection_part(work->selection, cursor->batch * work->batch_size, work->batch_size);
        if (work->is_shared)
            ours = selection_share(ours, trainer->ranks.rank, trainer->ranks.others + 1,
                                   MAX(fixed, 1));
        if (cursor->done < ours.count) {
            *batch = selection_part(ours, cursor->done, fixed ? fixed : ours.count);
            batch->count = rows_alike(work->rows, *batch);
            cursor->done += batch->count;
            return true;
        }
        cursor->done = 0;
    }
    return false;
}

Scores evaluate_work(ampc_trainer *trainer, const Work *work, Progress progress) {
    enum { LOSS, COUNT, CORRECT, SUMS };
    const TrainingGraph *graph = trainer->evaluator.graph;
    BatchRun run = {&trainer->evaluator, work->rows, .mismatches_labels = work->mismatches_labels};
    double sums[SUMS] = {0};
    progress_begin(&progress, "validating", (uint64_t)work->selection.count);
    for (WorkCursor cursor = {0}; work_next(trainer, work, &cursor, &run.selection); run.number++) {
        Arena *scratch = scratch_arena();
        const Tensor *outputs = run_batch(scratch, trainer, &run);
        double terms = batch_terms(trainer, &run, outputs);
        sums[LOSS] += terms * tensor_real(&outputs[graph->loss_output], 0);
        sums[COUNT] += batch_count(trainer, &run, outputs);
        sums[CORRECT] += tensor_real(&outputs[graph->correct_output], 0);
        arena_free(scratch);
        progress_advance(&progress, (uint64_t)run.selection.count * (trainer->ranks.others + 1u));
    }
    ranks_sum(&trainer->ranks, sums, SUMS);
    bool classifies =
        loss_takes_classes((LossKind)trainer->settings.loss) || trainer->settings.loss == LOSS_BCE;
    double terms = loss_divisor(&trainer->training->divisor, sums[COUNT]);
    return (Scores){sums[LOSS] / terms, classifies ? sums[CORRECT] / terms : NAN};
}

Scores evaluate(ampc_trainer *trainer, const ampc_dataset *data) {
    Work work = {&data->rows, {NULL, 0, data->rows.count}, trainer->settings.batch_size, true};
    return evaluate_work(trainer, &work, trainer->options.progress);
}

double batch_count(const ampc_trainer *trainer, const BatchRun *run, const Tensor *outputs) {
    double count = tensor_real(&outputs[run->runner->graph->weight_output], 0);
    return trainer->training->divisor.counts_rows ? count * (double)run->selection.count : count;
}

double batch_terms(const ampc_trainer *trainer, const BatchRun *run, const Tensor *outputs) {
    return loss_divisor(&trainer->training->divisor, batch_count(trainer, run, outputs));
}
