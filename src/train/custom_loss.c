// The two passes around a loss that the caller computes. The backward one runs the batch again,
// with the same random numbers, so no activation is held in between.
#include "train/dataset.h"
#include "train/step.h"

struct ForwardPass {
    Arena *arena;
    Rows rows;              // a copy of the batch, whose last column is the outputs' gradient
    Shape *shapes;          // by output
    int64_t steps, batches; // that came before it
};

void require_own_loss(const ampc_trainer *trainer) {
    if (trainer->settings.loss == LOSS_CUSTOM)
        fail_as(STATUS_USAGE,
                "the loss 'custom' is for a loop of your own, in Python or C, which calls forward, "
                "backward and update");
}

void require_custom_loss(const ampc_trainer *trainer) {
    if (trainer->settings.loss != LOSS_CUSTOM)
        fail_as(STATUS_USAGE, "forward and backward are for a trainer whose loss is 'custom'");
}

void forget_forward_pass(ampc_trainer *trainer) {
    if (trainer->forward)
        arena_free(trainer->forward->arena);
    trainer->forward = NULL;
}

static ForwardPass *record(Arena *arena, const ampc_trainer *trainer, const Rows *given,
                           const Tensor *outputs, size_t output_count) {
    size_t count = given->column_count;
    ForwardPass *pass = NEW(arena, ForwardPass);
    *pass = (ForwardPass){arena,
                          {.column_count = count,
                           .dtypes = arena_copy(arena, given->dtypes, count, sizeof(DType)),
                           .is_shared = memset(NEW_ARRAY(arena, bool, count), true, count),
                           .count = given->count},
                          NEW_ARRAY(arena, Shape, output_count),
                          trainer->place.steps,
                          trainer->tally.batches};
    Shard shard = {0, given->count, NEW_ARRAY(arena, Tensor, count)};
    rows_gather(arena, given, (Selection){NULL, 0, given->count}, shard.columns);
    PUSH(arena, pass->rows.shards, shard);
    for (size_t i = 0; i < output_count; i++)
        pass->shapes[i] = outputs[i].shape;
    return pass;
}

ampc_tensors *trainer_forward(ampc_trainer *trainer, const Rows *rows, bool is_training) {
    if (rows->is_ragged)
        fail("the batch's rows differ in length; pad them, as the loss must know where they end");
    require_one_batch(trainer, rows);
    BatchRun run = {is_training ? output_runner(trainer) : &trainer->evaluator,
                    rows,
                    {NULL, 0, rows->count},
                    trainer->tally.batches};
    const TrainingGraph *graph = run.runner->graph;
    Arena *arena = scratch_arena();
    Tensor *outputs = run_batch(arena, trainer, &run);
    if (!is_training)
        return model_outputs(arena, trainer, graph, outputs);
    ForwardPass *pass = record(scratch_arena(), trainer, rows, outputs + graph->model_output,
                               graph->model_output_count);
    ampc_tensors *made = model_outputs(arena, trainer, graph, outputs);
    forget_forward_pass(trainer);
    arena_move(pass->arena, trainer->arena);
    trainer->forward = pass;
    return made;
}

static const char *source_name(const ampc_trainer *trainer, size_t i) {
    return trainer->model->graph->outputs[trainer->training->custom_sources.items[i]].value->name;
}

static void check_names(const ampc_trainer *trainer, NamedTensors gradients) {
    size_t count = trainer->training->custom_sources.count;
    if (gradients.count == 0)
        fail("there is no gradient; give one under the name of an output, such as '%s'",
             source_name(trainer, 0));
    for (size_t k = 0; k < gradients.count; k++) {
        size_t i = 0;
        while (i < count && !same(source_name(trainer, i), gradients.items[k].name))
            i++;
        if (i == count)
            fail("'%s' is not an output that takes a gradient, as '%s' is", gradients.items[k].name,
                 source_name(trainer, 0));
    }
}

// An output that has no gradient gets zeros.
static Tensor joined_gradients(Arena *arena, const ampc_trainer *trainer, NamedTensors gradients) {
    const Training *training = trainer->training;
    const Shape *shapes = trainer->forward->shapes;
    int64_t count = 0, done = 0;
    for (size_t i = 0; i < training->custom_sources.count; i++)
        count += shape_count(&shapes[training->custom_sources.items[i]]);
    float *vector = NEW_ARRAY(arena, float, count);
    Map by_name = tensors_by_name(arena, gradients);
    for (size_t i = 0; i < training->custom_sources.count; i++) {
        const Shape *shape = &shapes[training->custom_sources.items[i]];
        const Tensor *given = map_get(&by_name, source_name(trainer, i));
        if (given && (given->kind != TENSOR_DENSE || !dtype_in(given->dtype, FLOATS) ||
                      !shape_equal(&given->shape, shape)))
            fail("the gradient of '%s' is %s %s, not floats of the output's shape %s",
                 source_name(trainer, i), dtype_name(given->dtype), shape_text(&given->shape).chars,
                 shape_text(shape).chars);
        if (given)
            convert_elements(DTYPE_F32, vector + done, given->dtype, given->data,
                             shape_count(shape));
        done += shape_count(shape);
    }
    return (Tensor){TENSOR_DENSE, DTYPE_F32, SHAPE(count), vector};
}

ampc_tensors *trainer_backward(ampc_trainer *trainer, NamedTensors output_gradients, double loss) {
    const ForwardPass *pass = trainer->forward;
    if (!pass || pass->steps != trainer->place.steps || pass->batches != trainer->tally.batches)
        fail_as(STATUS_USAGE,
                "each backward pass needs a forward pass of its own, in training mode "
                "and with the present weights");
    check_names(trainer, output_gradients);
    Arena *scratch = scratch_arena();
    Rows rows = pass->rows;
    rows.is_made_up = NEW_ARRAY(scratch, bool, rows.column_count);
    rows.shards.items[0].columns[rows.column_count - 1] =
        joined_gradients(scratch, trainer, output_gradients);
    ampc_tensors *gradients = NULL;
    trainer_gradients(trainer, &rows, NULL, &gradients, NULL);
    trainer->tally.loss += loss; // the graph's own is 0, of one term
    forget_forward_pass(trainer);
    arena_free(scratch);
    return gradients;
}
