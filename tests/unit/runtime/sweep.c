#include "runtime/sweep.h"

#include <criterion/criterion.h>
#include <math.h>

#include "base/parallel.h"
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/evaluate.h"
#include "ops/floats.h"
#include "ops/gradient.h"

int64_t roll(Dice *dice, int64_t sides) {
    dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(dice->state >> 33) % sides;
}

float *random_floats(Dice *dice, int64_t count) {
    float *floats = NEW_ARRAY(dice->arena, float, count + 1);
    for (int64_t i = 0; i < count; i++)
        floats[i] = (float)(roll(dice, 7) - 3);
    return floats;
}

Trial *trial_new(Dice *dice, const OpDef *def, DType result) {
    Model *model = model_new(dice->arena);
    opsets_add(dice->arena, &model->opsets, (Opset){"", schema_newest_opset("")});
    Trial *trial = NEW(dice->arena, Trial);
    *trial = (Trial){dice, def_node_new(model->graph, NULL, def, 0, 0)};
    trial->node->name = def->name;
    add_output(trial->node, 0, result);
    return trial;
}

static Tensor *add_input(Trial *trial, size_t i, Tensor tensor) {
    Value *value = value_new(trial->node->graph, "input");
    value->type = tensor_type(tensor.dtype);
    node_set_input(trial->node, i, value);
    trial->tensors[value->id] = tensor;
    return &trial->tensors[value->id];
}

static Tensor random_tensor(Dice *dice, DType dtype, Shape shape) {
    Tensor tensor = {.dtype = dtype, shape};
    tensor.data = arena_buffer(dice->arena, tensor_size(&tensor), 1);
    convert_elements(dtype, tensor.data, DTYPE_F32, random_floats(dice, shape_count(&shape)),
                     shape_count(&shape));
    return tensor;
}

Tensor *trial_input(Trial *trial, size_t i, DType dtype, Shape shape, bool is_constant) {
    Tensor *tensor = add_input(trial, i, random_tensor(trial->dice, dtype, shape));
    if (is_constant)
        graph_add_initializer(
            trial->node->graph, node_input(trial->node, i),
            literal_new(trial->dice->arena, dtype, (size_t)shape.rank, shape.dims, tensor->data));
    return tensor;
}

static OpCall shaped_call(const Trial *trial) {
    Arena *arena = arena_new(trial->dice->arena);
    Tensor *tensors = arena_copy(arena, trial->tensors, COUNT_OF(trial->tensors), sizeof(Tensor));
    OpCall call = call_new(arena, heap_new(arena), trial->node, tensors);
    call_shape(&call);
    return call;
}

// What a value of the backward pass holds: a forward tensor, its shape, or else dy.
static Tensor backward_input(const Trial *trial, const Value *value, Tensor dy) {
    const Node *maker = value->producer;
    if (maker && node_is(maker, "Cast"))
        return random_tensor(trial->dice, value->type.dtype,
                             backward_input(trial, node_input(maker, 0), dy).shape);
    if (!maker || !node_is(maker, "Shape"))
        return same(value->name, "dy") ? dy : trial->tensors[value->id];
    Shape *shape = arena_copy(trial->dice->arena, &trial->tensors[node_input(maker, 0)->id].shape,
                              1, sizeof *shape);
    return (Tensor){.dtype = DTYPE_I64, SHAPE(shape->rank), shape->dims};
}

Trial *trial_of_gradient(const Trial *trial, size_t input) {
    Node *node = trial->node;
    Tensor dy =
        random_tensor(trial->dice, node->outputs[0]->type.dtype, shaped_call(trial).out[0]->shape);
    Value *x[OP_PORTS] = {0};
    for (size_t i = 0; i < node->input_count; i++)
        x[i] = node_input(node, i);
    InputGradient operands[OP_PORTS] = {0};
    operands[input] = (InputGradient){true, DTYPE_F32};
    Backward b = {node, x, node->outputs[0], value_new(node->graph, "dy"), .operands = operands};
    b.dy->type = tensor_type(dy.dtype);
    node->def->gradient(&b);

    const Node *emitted = operands[input].gradient->producer;
    Trial *backward = trial_new(trial->dice, emitted->def, DTYPE_F32);
    backward->tolerance = trial->tolerance;
    backward->node->attributes = emitted->attributes;
    Value *result = backward->node->outputs[0];
    result->type.dtype = roll(trial->dice, 2) ? DTYPE_F32 : x[input]->type.dtype;
    node_set_output(backward->node, 0, NULL);
    node_set_output(backward->node, emitted->output_count - 1, result);
    for (size_t i = 0; i < emitted->input_count; i++)
        if (node_input(emitted, i))
            add_input(backward, i, backward_input(trial, node_input(emitted, i), dy));
    return backward;
}

Contender contender_new(Arena *arena, const Backend *backend) {
    return (Contender){backend, backend->open ? backend->open(arena_new(arena)) : NULL,
                       packed_weights_new(arena)};
}

static const char *described(const OpCall *call) {
    Text text = text_new(call->scratch);
    text_add(&text, "%s on %d threads,", call->node->op_type, parallel_threads());
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i])
            text_add(&text, " %zu:%s%s", i, dtype_name(call->in[i]->dtype),
                     shape_text(call->in[i]->dtype == DTYPE_I64
                                    ? (Shape[]){tensor_as_shape(call->in[i])}
                                    : &call->in[i]->shape)
                         .chars);
    for (size_t i = 0; i < call->node->attributes.count; i++) {
        const Attribute *attribute = &call->node->attributes.items[i];
        text_add(&text, " %s", attribute->name);
        for (size_t k = 0;
             (attribute->kind == ATTR_INT || attribute->kind == ATTR_INTS) && k < attribute->count;
             k++)
            text_add(&text, "%c%d", k ? ',' : '=', (int)attribute->ints[k]);
    }
    return text.chars;
}

static void compare(const Trial *trial, const OpCall *got, const OpCall *wanted,
                    const char *kernel) {
    size_t k = got->output_count - 1;
    const float *a = floats_of(got->scratch, got->out[k]),
                *b = floats_of(got->scratch, wanted->out[k]);
    int64_t count = tensor_count(got->out[k]);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(b[i]) ? fmax(largest, fabsf(b[i])) : largest;
    for (int64_t i = 0; i < count; i++)
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])) &&
            !(fabsf(a[i] - b[i]) <= trial->tolerance * largest)) {
            cr_expect_fail("%s gives %g for element %d, not %g, of %s to %s", kernel, a[i], (int)i,
                           b[i], described(wanted), dtype_name(got->out[k]->dtype));
            return;
        }
}

const char *trial_run(const Trial *trial, const Contender *contender, DType arithmetic) {
    OpCall call = shaped_call(trial), reference = shaped_call(trial);
    const Kernel *kernel = contender->backend->kernel(
        &(KernelRequest){contender->state, call.scratch, trial->node, arithmetic,
                         contender->weights, &call, .lengths_vary = roll(trial->dice, 3)});
    if (!kernel)
        return NULL;
    weights_fill(contender->weights);
    call_allocate(&call);
    Tensor *result = call.out[call.output_count - 1];
    memset(result->data, 0xff, tensor_size(result)); // NaN in every type
    for (size_t i = 0; i < call.input_count; i++)
        if (input_in(i, kernel->packed_inputs))
            ((Tensor *)call.in[i])->data = NULL;
    kernel->run(kernel, &call);
    int threads = parallel_threads();
    parallel_set_threads(1);
    call_run(&reference);
    parallel_set_threads(threads);
    compare(trial, &call, &reference, kernel->name);
    return kernel->name;
}
