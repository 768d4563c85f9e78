#include "ops/fused/conv.h"

#include <inttypes.h>

#include "ops/backward/rules.h"
#include "ops/constant.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"
#include "ops/view.h"

// From the shapes of x and the weights, the one of those whose gradient is not wanted, and dy. The
// attribute `side` numbers the wanted one.
static const OpDef op_ConvGrad;
enum { GRAD_OTHER = 2, GRAD_DY };

bool is_convolution(const Node *node) {
    return (node->def == &op_FusedConv || node->def == &op_ConvGrad || node_is(node, "Conv") ||
            node_is(node, "ConvTranspose")) &&
           dtype_in(node->outputs[0]->type.dtype, MIXED_FLOATS);
}

// On a standard node, such an attribute would be a stray.
static bool has_flag(const Node *node, const char *name) {
    return node->def->schema && attr_int(node, name, 0);
}

bool conv_is_transposed(const Node *node) {
    return node_is(node, "ConvTranspose") || has_flag(node, "transposed");
}

const Literal *conv_weights(const Node *node) {
    const Literal *weights =
        node->def != &op_ConvGrad ? constant_of(node_input(node, LAYER_WEIGHTS)) : NULL;
    return weights && weights->count > 0 ? weights : NULL;
}

// `x` has its channels first, so that errors speak of the model's shapes.
static ConvTask geometry_of(const Node *node, const Shape *x, const Shape *w) {
    bool transposes = conv_is_transposed(node);
    ConvTask task = {x->dims[0], attr_int(node, "group", 1)};
    if (x->rank < 3 || w->rank != x->rank)
        fail("expected an input and weights of one rank, at least 3, but got %s and %s",
             shape_text(x).chars, shape_text(w).chars);
    if (task.groups < 1 || x->dims[1] % task.groups || w->dims[0] % task.groups ||
        (transposes ? w->dims[0] != x->dims[1] : w->dims[1] != x->dims[1] / task.groups))
        fail("weights %s do not fit input %s with group %" PRId64, shape_text(w).chars,
             shape_text(x).chars, task.groups);
    task.channels[CONV_IMAGES] = w->dims[1];
    task.channels[CONV_POSITIONS] = w->dims[0] / task.groups;
    Shape kernel = spatial_shape(w);
    task.window = (transposes ? window_transposed_of : window_of)(node, spatial_shape(x), &kernel);
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        task.tensors[role].shape = SHAPE(task.samples);
    for (WindowAxis *axis = task.window.axes; axis < task.window.axes + kernel.rank; axis++) {
        int64_t input = axis->input, output = axis->output;
        axis->input = transposes ? output : input;
        axis->output = transposes ? input : output;
        shape_push(&task.tensors[CONV_IMAGES].shape, axis->input);
        shape_push(&task.tensors[CONV_POSITIONS].shape, axis->output);
    }
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        shape_push(&task.tensors[role].shape,
                   dims_count((int64_t[]){task.groups, task.channels[role]}, 2));
    task.tensors[CONV_WEIGHTS].shape = *w;
    return task;
}

// The call's tensor for each role. Returns the wanted one.
static ConvRole assign_roles(const OpCall *call, const Tensor **tensors) {
    ConvRole x = conv_is_transposed(call->node) ? CONV_POSITIONS : CONV_IMAGES;
    ConvRole y = x == CONV_IMAGES ? CONV_POSITIONS : CONV_IMAGES, wanted = y;
    if (call->node->def == &op_ConvGrad) {
        wanted = attr_int(call->node, "side", 0) ? CONV_WEIGHTS : x;
        tensors[x] = tensors[CONV_WEIGHTS] = call->in[GRAD_OTHER];
        tensors[y] = call->in[GRAD_DY];
    } else {
        tensors[x] = call->in[LAYER_X];
        tensors[CONV_WEIGHTS] = call->in[LAYER_WEIGHTS];
    }
    tensors[wanted] = call->out[0];
    return wanted;
}

ConvTask conv_task_of(const OpCall *call) {
    bool is_gradient = call->node->def == &op_ConvGrad;
    Shape x = is_gradient ? tensor_as_shape(call->in[0]) : call->in[LAYER_X]->shape;
    Shape w = is_gradient ? tensor_as_shape(call->in[1]) : call->in[LAYER_WEIGHTS]->shape;
    if (has_flag(call->node, "channels_last"))
        x = with_channels_first(x);
    ConvTask task = geometry_of(call->node, &x, &w);
    const Tensor *tensors[CONV_ROLES];
    task.wanted = assign_roles(call, tensors);
    for (ConvRole role = 0; role < CONV_ROLES; role++)
        task.tensors[role].dtype = tensors[role]->dtype;
    return task;
}

static int64_t channels_of(const Tensor *channels_last) {
    return channels_last->shape.dims[channels_last->shape.rank - 1];
}

// Copies between a tensor and its twin, which has the channels last.
static void move_channels(const Tensor *tensor, const Tensor *twin, bool fills_twin) {
    int64_t samples = twin->shape.dims[0],
            plane = shape_span(&twin->shape, 1, twin->shape.rank - 1);
    View first = view_dense(tensor->data, tensor->dtype, SHAPE(samples, channels_of(twin), plane));
    View last = view_dense(twin->data, twin->dtype, SHAPE(samples, plane, channels_of(twin)));
    first = view_permuted(&first, (const int64_t[]){0, 2, 1});
    view_copy(fills_twin ? &last : &first, fills_twin ? &first : &last);
}

Epilogue conv_epilogue(const OpCall *call, const ConvTask *task) {
    const Tensor *result = &task->tensors[task->wanted];
    if (call->node->def == &op_ConvGrad)
        return epilogue_plain(call, *result);
    return epilogue_open(call, *result, channels_of(result));
}

ConvTask conv_open(const OpCall *call) {
    ConvTask task = conv_task_of(call);
    const Tensor *tensors[CONV_ROLES];
    assign_roles(call, tensors);
    for (ConvRole role = 0; role < CONV_ROLES; role++) {
        Tensor *tensor = &task.tensors[role];
        tensor->data = tensors[role]->data;
        if (role == CONV_WEIGHTS || has_flag(call->node, "channels_last"))
            continue;
        tensor->data = arena_buffer(call->scratch, tensor_size(tensor), 1);
        if (role != task.wanted)
            move_channels(tensors[role], tensor, true);
    }
    task.epilogue = conv_epilogue(call, &task);
    return task;
}

void conv_close(const ConvTask *task) {
    const OpCall *call = task->epilogue.call;
    epilogue_close(&task->epilogue);
    if (task->wanted != CONV_WEIGHTS && !has_flag(call->node, "channels_last"))
        move_channels(call->out[0], &task->tensors[task->wanted], false);
}

// A slice outweighs the weights, which a kernel may have to rearrange for each.
int64_t conv_slice_size(const ConvTask *task) {
    enum { ELEMENTS = 1 << 20, TIMES_THE_WEIGHTS = 4 };
    const Tensor *images = &task->tensors[CONV_IMAGES], *positions = &task->tensors[CONV_POSITIONS];
    if (!dtype_in(images->dtype, HALVES) && !dtype_in(positions->dtype, HALVES))
        return task->samples;
    int64_t most = MAX(ELEMENTS, TIMES_THE_WEIGHTS * tensor_count(&task->tensors[CONV_WEIGHTS]));
    return (task->samples - 1) / (MAX(tensor_count(images), tensor_count(positions)) / most + 1) +
           1;
}

static Tensor samples_of(const Tensor *tensor, Shape shape, int64_t first, int64_t count) {
    shape.dims[0] = count;
    return (Tensor){.dtype = tensor->dtype,
                    shape,
                    element_at(tensor, first * shape_span(&shape, 1, shape.rank))};
}

static void run_slice(ConvTask task, int64_t first, ConvBody *body, const void *context) {
    OpCall call = *task.epilogue.call;
    call.scratch = arena_nested(call.scratch);
    task.epilogue.call = &call;
    Tensor *result = &task.epilogue.result, residual;
    if (task.epilogue.residual) {
        residual = samples_of(task.epilogue.residual, result->shape, first, task.samples);
        task.epilogue.residual = &residual;
    }
    if (task.wanted != CONV_WEIGHTS)
        *result = samples_of(result, result->shape, first, task.samples);
    for (Tensor *tensor = task.tensors; tensor < task.tensors + CONV_WEIGHTS; tensor++)
        *tensor = samples_of(tensor, tensor->shape, first, task.samples);
    body(context, &task);
    arena_free(call.scratch);
}

void conv_run_in_slices(const OpCall *call, int64_t size, ConvBody *body, const void *context) {
    ConvTask task = conv_open(call), slice = task;
    int64_t slices = task.samples > size ? (task.samples - 1) / size + 1 : 1;
    // Each slice makes its own part of the weights' gradient.
    bool adds_up = task.wanted == CONV_WEIGHTS && slices > 1;
    Tensor total = task.epilogue.result;
    total.shape = SHAPE(tensor_count(&total));
    Tensor parts = floats_tensor(call->scratch, SHAPE(adds_up ? slices : 0, total.shape.dims[0]));
    for (int64_t i = 0; i < slices; i++) {
        if (adds_up)
            slice.epilogue.result = (Tensor){.dtype = DTYPE_F32,
                                             task.epilogue.result.shape,
                                             element_at(&parts, i * total.shape.dims[0])};
        slice.samples = MIN(task.samples - i * size, size);
        run_slice(slice, i * size, body, context);
    }
    if (adds_up)
        sum_to(call->scratch, &total, &parts);
    conv_close(&task);
}

static void shape_conv(const OpCall *call) {
    ConvTask task = conv_task_of(call);
    const Tensor *result = &task.tensors[task.wanted];
    const Tensor *bias = call->in[LAYER_BIAS];
    if (bias && !shape_equal(&bias->shape, &SHAPE(channels_of(result))))
        fail("expected a bias of shape [%" PRId64 "], but got %s", channels_of(result),
             shape_text(&bias->shape).chars);
    expect_shape("the scale", call->in[LAYER_SCALE], SHAPE(channels_of(result)));
    bool is_last = has_flag(call->node, "channels_last");
    epilogue_set_shape(call, is_last ? result->shape : with_channels_first(result->shape));
}

static void run_conv(const OpCall *call) {
    ConvTask task = conv_task_of(call);
    conv_run_in_slices(call, conv_slice_size(&task), convolve_by_taps, NULL);
}

#define CONVOLUTION                                                                                \
    .factor_inputs = INPUT(LAYER_X) | INPUT(LAYER_WEIGHTS), .shape = shape_conv, .run = run_conv,  \
    .gradient = conv_gradient
#define STANDARD_CONVOLUTION                                                                       \
    CONVOLUTION, .traits = OP_MULTIPLIES, .precision = CLASS_ALLOW,                                \
                 .bias_inputs = INPUT(LAYER_BIAS), .types = ONLY(DTYPE_F32) | ONLY(DTYPE_F64)

const OpDef op_Conv = {"Conv", STANDARD_CONVOLUTION};
const OpDef op_ConvTranspose = {"ConvTranspose", STANDARD_CONVOLUTION};
const OpDef op_FusedConv = {AMPC_OP("FusedConv", "AAaaa", "A"), CONVOLUTION,
                            .traits = OP_ANY_FLOATS | OP_MULTIPLIES};

// ---- The gradient

static void shape_conv_gradient(const OpCall *call) {
    call->out[0]->shape = tensor_as_shape(call->in[attr_int(call->node, "side", 0)]);
}

static const OpDef op_ConvGrad = {AMPC_OP("ConvGrad", "BBAA", "A"),
                                  .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                  .factor_inputs = INPUT(GRAD_OTHER) | INPUT(GRAD_DY),
                                  .shape = shape_conv_gradient,
                                  .shape_inputs = INPUT(0) | INPUT(1),
                                  .run = run_conv};

void conv_gradient(Backward *b) {
    bool is_last = has_flag(b->node, "channels_last");
    for (size_t side = 0; side < 2; side++) {
        Value *dx = EMIT_OP(b, &op_ConvGrad, emit_shape(b, b->x[0]), emit_shape(b, b->x[1]),
                            emit_factor(b, b->x[!side]), emit_factor(b, b->dy));
        with_int(with_attributes(b, dx), "transposed", conv_is_transposed(b->node));
        give(b, side, with_int(with_int(dx, "channels_last", is_last), "side", (int64_t)side));
    }
    if (!wants(b, LAYER_BIAS))
        return;
    Value *bias = b->x[LAYER_BIAS];
    Value *dy = is_last ? b->dy : EMIT(b, "Reshape", b->dy, EMIT_INTS(b, 0, 0, -1));
    Value *aligned = is_last ? bias : EMIT(b, "Unsqueeze", bias, EMIT_INTS(b, 1));
    give(b, LAYER_BIAS, emit_reshape(b, emit_sum_to(b, dy, aligned), bias));
}

// ---- An expansion and the depthwise convolution after it

Expansion expansion_of(const OpCall *call) {
    Arena *arena = call->scratch;
    const Tensor *const *given = call->in;
    Tensor *wide = NEW(arena, Tensor);
    Node *pointwise = arena_copy(arena, call->node, 1, sizeof *pointwise);
    pointwise->attributes.items = NEW_ARRAY(arena, Attribute, pointwise->attributes.count);
    pointwise->attributes.count = 0;
    for (size_t i = 0; i < call->node->attributes.count; i++)
        if (!is_window_attribute(call->node->attributes.items[i].name))
            pointwise->attributes.items[pointwise->attributes.count++] =
                call->node->attributes.items[i];
    const Tensor *first[OP_PORTS] = {given[LAYER_X], given[EXPANSION_WEIGHTS],
                                     given[EXPANSION_BIAS], given[EXPANSION_SCALE]};
    const Tensor *second[OP_PORTS] = {wide, given[LAYER_WEIGHTS], given[LAYER_BIAS],
                                      given[LAYER_SCALE]};
    Expansion calls = {*call, *call};
    calls.expansion.node = pointwise;
    calls.expansion.in = arena_copy(arena, first, OP_PORTS, sizeof *first);
    calls.expansion.out = arena_copy(arena, (Tensor *[OP_PORTS]){wide}, OP_PORTS, sizeof wide);
    calls.depthwise.in = arena_copy(arena, second, OP_PORTS, sizeof *second);
    wide->dtype = DTYPE_F32;
    shape_conv(&calls.expansion);
    dims_count(wide->shape.dims, (size_t)wide->shape.rank); // fails if it could not be addressed
    return calls;
}

static void shape_expanding(const OpCall *call) {
    Expansion calls = expansion_of(call);
    shape_conv(&calls.depthwise);
}

static void run_expanding(const OpCall *call) {
    Expansion calls = expansion_of(call);
    *calls.expansion.out[0] = floats_tensor(call->scratch, calls.expansion.out[0]->shape);
    run_conv(&calls.expansion);
    run_conv(&calls.depthwise);
}

const OpDef op_FusedExpandingConv = {
    AMPC_OP("FusedExpandingConv", "AAaaaAaa", "A"), .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
    .factor_inputs = INPUT(LAYER_WEIGHTS) | INPUT(EXPANSION_WEIGHTS), .shape = shape_expanding,
    .run = run_expanding};
