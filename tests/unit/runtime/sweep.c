#include "runtime/sweep.h"

#include <criterion/criterion.h>
#include <math.h>

#include "base/parallel.h"
#include "ir/edit.h"
#include "ir/quantized.h"
#include "ops/build.h"
#include "ops/evaluate.h"
#include "ops/floats.h"
#include "ops/gradient.h"
#include "runtime/quantized.h"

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

static const Literal *literal_from(Arena *arena, DType dtype, const float *values, int64_t count) {
    void *elements = arena_buffer(arena, (size_t)count, dtype_size(dtype));
    convert_elements(dtype, elements, DTYPE_F32, values, count);
    return literal_new(arena, dtype, 1, &count, elements);
}

// Returns the number of scales: one, one for each index of an axis, or one for each block.
static int64_t choose_granularity(Dice *dice, const Shape *shape, Quantization *layout) {
    int64_t strides[MAX_RANK], scales = 1, kind = PICK(dice, 0, 1, 1, 2, 2, 2);
    int64_t along = roll(dice, 2), block = kind == 2 ? PICK(dice, 16, 16, 32, 128, 5) : 1;
    shape_strides(shape, strides);
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        bool varies = kind == 2 || (kind == 1 && axis == along);
        QuantizedAxis *set = &layout->axes[axis];
        *set = (QuantizedAxis){shape->dims[axis], strides[axis], axis == along ? block : 1,
                               varies ? scales : 0};
        scales *= varies ? (set->size + set->block - 1) / set->block : 1;
    }
    return scales;
}

// The codes lie near their zero points, which lie anywhere, so the weights are small and exact.
void trial_quantize(Trial *trial, size_t i) {
    Dice *dice = trial->dice;
    Value *value = node_input(trial->node, i);
    Tensor *tensor = &trial->tensors[value->id];
    DType held = (DType)PICK(dice, DTYPE_U8, DTYPE_I8, DTYPE_U4, DTYPE_I4, DTYPE_U4, DTYPE_U2,
                             DTYPE_I2, DTYPE_F8E4M3FN, DTYPE_F6E2M3, DTYPE_F4E2M1);
    bool is_integer = !dtype_in(held, MINIFLOATS), has_zeros = is_integer && roll(dice, 3);
    int64_t lowest = is_integer ? -(int64_t)code_sign(held) : -3;
    int64_t levels = is_integer ? 1 << dtype_bits(held) : 7, count = tensor_count(tensor);
    Quantization layout = {.common_zero = is_integer ? (int)(lowest + roll(dice, levels)) : 0,
                           .rounded_to = (DType)PICK(dice, 0, 0, 0, DTYPE_F16, DTYPE_BF16),
                           .rank = tensor->shape.rank};
    int64_t blocks = choose_granularity(dice, &tensor->shape, &layout);
    float *scales = floats_new(dice->arena, blocks), *zeros = floats_new(dice->arena, blocks);
    for (int64_t b = 0; b < blocks; b++) {
        scales[b] = (float)PICK(dice, -1, 1, 2);
        zeros[b] = (float)(has_zeros ? lowest + roll(dice, levels) : layout.common_zero);
    }
    float *codes = random_floats(dice, count), *weights = floats_new(dice->arena, count);
    for (int64_t k = 0; k < count; k++) {
        int64_t b = quantized_place(&layout, k).parameter;
        codes[k] = MIN(MAX(codes[k] + zeros[b], (float)lowest), (float)(lowest + levels - 1));
        weights[k] = (codes[k] - zeros[b]) * scales[b];
    }
    convert_elements(tensor->dtype, tensor->data, DTYPE_F32, weights, count);
    for (int64_t b = 0; layout.rounded_to && b < blocks; b++)
        scales[b] *= 1 + 0x1p-14F; // which only the rounding takes off again
    DType scale_type = (DType)PICK(dice, DTYPE_F32, DTYPE_F32, DTYPE_F16, DTYPE_BF16);
    DType zero_type = (DType)PICK(dice, held, held, DTYPE_F32);
    layout.codes = literal_from(dice->arena, held, codes, count);
    layout.scale = literal_from(dice->arena, scale_type, scales, blocks);
    layout.zero = has_zeros ? literal_from(dice->arena, zero_type, zeros, blocks) : NULL;
    value->initializer = quantized_new(dice->arena, tensor->dtype, &layout);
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
            !(fabsf(a[i] - b[i]) <= trial->tolerance * largest + trial->slack)) {
            cr_expect_fail("%s gives %g for element %d, not %g, of %s to %s", kernel, a[i], (int)i,
                           b[i], described(wanted), dtype_name(got->out[k]->dtype));
            return;
        }
}

const char *trial_run(const Trial *trial, const Contender *contender, DType arithmetic) {
    OpCall call = shaped_call(trial), reference = shaped_call(trial);
    bool may_pack = contender->backend->packs_codes || !quantized_inputs(trial->node);
    const Kernel *kernel = contender->backend->kernel(&(KernelRequest){
        contender->state, call.scratch, trial->node, arithmetic,
        may_pack ? contender->weights : NULL, &call, .lengths_vary = roll(trial->dice, 3)});
    if (!kernel)
        return NULL;
    kernel = kernel_reading_codes(call.scratch, trial->node, kernel);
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
