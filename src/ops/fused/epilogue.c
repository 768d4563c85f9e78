#include <math.h>

#include "ops/fused/layer.h"

Shape layer_weight_dims(const Node *node) {
    Ints dims = attr_ints(node, "weight_dims");
    return shape_from(dims.items, dims.count);
}

void layer_set_shape(const OpCall *call, Shape sums) {
    const Tensor *residual = call->in[LAYER_RESIDUAL];
    call->out[0]->shape = residual ? shape_broadcast(&sums, &residual->shape) : sums;
}

// Runs an elementwise operator on one or two operands, with the layer's attributes.
static void run_operator(const OpCall *call, const OpDef *def, Tensor result, const Tensor *first,
                         const Tensor *second) {
    const Tensor *in[OP_PORTS] = {first, second};
    Tensor *out[OP_PORTS] = {&result};
    def->run(&(OpCall){call->node, in, out, second ? 2 : 1, 1});
}

void layer_activate(const void *layer, float *values, int64_t count) {
    const Layer *self = layer;
    Tensor run = {.dtype = DTYPE_F32, .shape = SHAPE(count)};
    run.data = values;
    run_operator(self->call, self->activation, run, &run, NULL);
}

static const float *floats_at(const OpCall *call, size_t input) {
    return call->in[input] ? call->in[input]->data : NULL;
}

// A residual of another shape is rare, so its epilogue goes step by step.
static void run_broadcasting(const Layer *layer, Shape shape, void (*kernel)(const Layer *)) {
    const OpCall *call = layer->call;
    Tensor sums = {.dtype = DTYPE_F32, .shape = shape};
    sums.data = arena_buffer(call->scratch, (size_t)dims_count(shape.dims, (size_t)shape.rank),
                             sizeof(float));
    kernel(&(Layer){
        call, sums.data, {layer->finish.scale, layer->finish.bias, NULL, -INFINITY, INFINITY}});
    run_operator(call, op_find("", "Add"), *call->out[0], &sums, call->in[LAYER_RESIDUAL]);
    int64_t count = tensor_count(call->out[0]);
    finish_row((Finish){.low = layer->finish.low, .high = layer->finish.high}, layer->result,
               count);
    if (layer->activation)
        layer_activate(layer, layer->result, count);
}

Layer layer_for(const OpCall *call) {
    const Node *node = call->node;
    const char *activation = attr_string(node, "activation", NULL);
    return (Layer){call,
                   call->out[0]->data,
                   {floats_at(call, LAYER_SCALE), floats_at(call, LAYER_BIAS),
                    floats_at(call, LAYER_RESIDUAL), attr_float(node, "low", -INFINITY),
                    attr_float(node, "high", INFINITY)},
                   activation ? op_find("", activation) : NULL};
}

void layer_run(const OpCall *call, Shape sums, void (*kernel)(const Layer *layer)) {
    Layer layer = layer_for(call);
    const Tensor *residual = call->in[LAYER_RESIDUAL];
    int64_t count = tensor_count(call->out[0]);
    if (residual && (tensor_count(residual) != count || shape_count(&sums) != count))
        run_broadcasting(&layer, sums, kernel);
    else
        kernel(&layer);
}

BlockedProduct layer_product(const Layer *layer, int64_t rows, int64_t columns, int64_t depth) {
    const Tensor *panels = layer->call->in[LAYER_WEIGHTS];
    return (BlockedProduct){best_strip_kernel(),
                            {DTYPE_F32, rows, columns, depth,
                             .b = {panels->data, .dtype = panels->dtype}, .c = layer->result,
                             .c_stride = columns},
                            .b_is_packed = true,
                            .finish = &layer->finish,
                            .revise = layer->activation ? layer_activate : NULL,
                            .context = layer};
}
