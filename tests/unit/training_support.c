#include "training_support.h"

#include "compile/pipeline.h"
#include "ops/constant.h"

const Training *training_from(Arena *arena, const char *source, TrainingRequest request) {
    Model *model = parse(arena, source);
    pass_infer(model);
    return pipeline_train(arena, model, &request, &(FrozenWeights){arena});
}

Tensor tensor_of(Arena *arena, DType dtype, Shape shape, const void *elements) {
    Tensor tensor = {.dtype = dtype, shape};
    tensor.data = arena_array(arena, 1, tensor_size(&tensor));
    if (elements)
        memcpy(tensor.data, elements, tensor_size(&tensor));
    return tensor;
}

static void load_weights(Arena *arena, Tensor *inputs, const Weights *weights) {
    for (size_t i = 0; i < weights->count; i++) {
        const Literal *literal = value_literal(weights->items[i].source);
        inputs[i] = tensor_of(arena, DTYPE_F32, weights->items[i].shape, NULL);
        literal_read_floats(literal, 0, literal->count, inputs[i].data);
    }
}

Rig rig_new(Arena *arena, const Training *training, const TrainingGraph *graph) {
    Rig rig = {arena, graph, executor_new(arena, graph->model, FOR_TRAINING),
               NEW_ARRAY(arena, Tensor, graph->model->graph->inputs.count)};
    rig.inputs[graph->scale_input] = FLOATS_OF((Shape){0}, 1);
    load_weights(arena, rig.inputs + graph->parameter_input, &training->parameters);
    load_weights(arena, rig.inputs + graph->statistic_input, &training->statistics);
    return rig;
}

void rig_run(Rig *rig, uint64_t seed) {
    size_t count = rig->graph->model->graph->results->input_count;
    rig->outputs = NEW_ARRAY(rig->arena, Tensor, count);
    executor_run(rig->executor, heap_new(rig->arena), rig->inputs, rig->outputs,
                 &(RunOptions){.seed = seed});
}
