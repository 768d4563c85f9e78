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

Runner *output_runner(ampc_trainer *trainer) {
    if (!trainer->output_runner.graph) {
        Arena *arena = scratch_arena();
        TrainingRequest request = trainer->request;
        request.wants_outputs = true;
        request.is_forward_only = request.loss == LOSS_CUSTOM;
        trainer->output_runner =
            runner_new(arena, pipeline_step(arena, trainer->model, trainer->training, &request,
                                            &trainer->frozen));
        arena_move(arena, trainer->arena);
    }
    return &trainer->output_runner;
}

ampc_tensors *model_outputs(Arena *arena, const ampc_trainer *trainer, const TrainingGraph *graph,
                            Tensor *outputs) {
    NamedTensors named = {0};
    for (size_t i = 0; i < graph->model_output_count; i++)
        PUSH(arena, named,
             (NamedTensor){trainer->model->graph->outputs[i].value->name,
                           outputs[graph->model_output + i]});
    return tensors_for_caller(arena, named);
}

void require_one_batch(const ampc_trainer *trainer, const Rows *rows) {
    int64_t fixed = trainer->training->fixed_batch;
    if (rows->count == 0 || (fixed && rows->count != fixed))
        fail("the batch has %" PRId64 " rows, but the model takes %s%" PRId64, rows->count,
             fixed ? "" : "at least ", MAX(fixed, 1));
    if (rows->is_ragged && !rows->padding)
        fail("the batch's rows differ in length, and padding would change the loss; give rows of "
             "one length at a time");
}

void trainer_gradients(ampc_trainer *trainer, const Rows *rows, double *loss,
                       ampc_tensors **gradients, ampc_tensors **outputs) {
    require_one_batch(trainer, rows);
    Undo *undo = undo_open(trainer);
    if (trainer->tally.batches == 0)
        begin_step(trainer);
    const FlatWeights *flat = &trainer->parameters;
    Arena *output_arena = scratch_arena(), *arena = scratch_arena(), *holder = scratch_arena();
    Work work = callers_work(trainer, rows, 1);
    BatchRun run = {outputs ? output_runner(trainer) : &trainer->stepper, rows, work.selection,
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
        *outputs = model_outputs(output_arena, trainer, run.runner->graph, results);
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
    // Batches without labels count for nothing beside other ranks', but the caller may have added
    // to their gradients.
    if (!trainer->ranks.others && loss_divisor(&trainer->training->divisor, tally->count) == 0)
        tally->count = 1;
    tally->gradient_terms =
        loss_divisor(&trainer->training->divisor, tally->count) * trainer->scaler.scaler.scale;
    conclude_step(trainer);
    undo_cancel(undo);
    require_progress(trainer);
}

static void add_places(Arena *arena, Map *places, const FlatWeights *flat) {
    for (size_t i = 0; i < flat->weights.count; i++) {
        Tensor tensor = flat_tensor(flat, flat->values, i);
        map_put(arena, places, flat->weights.items[i].name,
                arena_copy(arena, &tensor, 1, sizeof tensor));
    }
}

// As fp32, if it can take that place.
static Tensor checked_weight(Arena *arena, const NamedTensor *given, const Tensor *place) {
    const Tensor *tensor = &given->tensor;
    if (!place)
        fail("'%s' is not a trained weight or a running statistic", given->name);
    if (tensor->kind != TENSOR_DENSE || !dtype_in(tensor->dtype, FLOATS) ||
        !shape_equal(&tensor->shape, &place->shape))
        fail("'%s' is %s %s, not fp32 %s", given->name, dtype_name(tensor->dtype),
             shape_text(&tensor->shape).chars, shape_text(&place->shape).chars);
    Tensor weight = tensor_retyped(arena, tensor, DTYPE_F32);
    if (tensor_finiteness(&weight) != ALL_FINITE)
        fail("'%s' holds NaN or an infinity", given->name);
    return weight;
}

void trainer_set_weights(ampc_trainer *trainer, NamedTensors weights) {
    Arena *scratch = scratch_arena();
    Map places = {0};
    add_places(scratch, &places, &trainer->parameters);
    // Batches since the last update have moved the pending statistics on from the kept ones.
    FlatWeights pending = trainer->statistics;
    pending.values = trainer->pending_statistics;
    Map pending_places = {0};
    add_places(scratch, &places, &trainer->statistics);
    add_places(scratch, &pending_places, &pending);
    for (NamedTensor *each = weights.items; each < weights.items + weights.count; each++)
        each->tensor = checked_weight(scratch, each, map_get(&places, each->name));
    for (const NamedTensor *each = weights.items; each < weights.items + weights.count; each++) {
        const Tensor *both[] = {map_get(&places, each->name), map_get(&pending_places, each->name)};
        for (size_t k = 0; k < COUNT_OF(both) && both[k]; k++)
            memcpy(both[k]->data, each->tensor.data, tensor_size(both[k]));
    }
    forget_forward_pass(trainer);
    trainer->has_agreed = trainer->rate_watch.is_open = false;
    arena_free(scratch);
}
