// Convolutions and their gradients, with the channels last.
#include "ops/fused/conv.h"

#include "runtime/dnnl/kernels.h"

typedef struct {
    Kernel base;
    Operation operation;
    const Packed *weights; // may be null
    int64_t slice;         // the samples that it takes at a time
} ConvKernel;

// A window in oneDNN's terms, where a gap is a dilation less one.
typedef struct {
    ConvRole wanted;
    dnnl_dims_t strides, gaps, pads_begin, pads_end;
} Geometry;

// For each wanted role: the roles of the operands, and their arguments.
static const ConvRole ROLES[CONV_ROLES][OPERANDS] = {
    [CONV_IMAGES] = {CONV_POSITIONS, CONV_WEIGHTS, CONV_IMAGES},
    [CONV_POSITIONS] = {CONV_IMAGES, CONV_WEIGHTS, CONV_POSITIONS},
    [CONV_WEIGHTS] = {CONV_IMAGES, CONV_POSITIONS, CONV_WEIGHTS}};
static const int ARGUMENTS[CONV_ROLES][OPERANDS] = {
    [CONV_IMAGES] = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
    [CONV_POSITIONS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
    [CONV_WEIGHTS] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};

// With the axes in oneDNN's order: the channels second, and the weights' groups apart.
static View view_for(const ConvTask *task, ConvRole role, const Tensor *tensor, int64_t samples) {
    Shape shape = task->tensors[role].shape;
    if (role != CONV_WEIGHTS)
        shape.dims[0] = samples;
    if (role == CONV_WEIGHTS && task->groups > 1) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof *shape.dims);
        shape.dims[0] = task->groups;
        shape.dims[1] = task->channels[CONV_POSITIONS];
    }
    View view = view_dense(tensor->data, tensor->dtype, shape);
    const int64_t order[] = {0, shape.rank - 1, 1, 2, 3};
    return role == CONV_WEIGHTS ? view : view_permuted(&view, order);
}

static void run_slice(const void *context, const ConvTask *task) {
    const ConvKernel *kernel = context;
    View given[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        ConvRole role = ROLES[task->wanted][i];
        given[i] = view_for(task, role, i == RESULT ? &task->epilogue.result : &task->tensors[role],
                            task->samples);
    }
    operation_run(&kernel->operation, given, kernel->weights, &task->epilogue,
                  task->epilogue.call->scratch);
}

static void run_conv(const Kernel *base, const OpCall *call) {
    conv_run_in_slices(call, ((const ConvKernel *)base)->slice, run_slice, base);
}

// ---- What is left to other kernels

// One with more than three axes, with figures that could overflow oneDNN's 32-bit sums, or that can
// lie wholly in the padding.
static bool has_unusual_window(const Window *window) {
    enum { LARGEST_STEP = 1 << 12, LARGEST_SIZE = 1 << 24 };
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
        int64_t extent = window_extent(axis);
        if (MAX(axis->stride, extent) > LARGEST_STEP ||
            MAX(axis->input, axis->output) > LARGEST_SIZE || axis->pad_begin < 0 ||
            axis->pad_begin >= extent || axis->pad_end >= extent || axis->pad_end <= -axis->stride)
            return true;
    }
    return window->rank > 3;
}

// oneDNN 3.13 returns wrong numbers for these, or hangs. docs/backends.md lists them.
static bool meets_known_fault(const ConvTask *task, DType arithmetic) {
    enum { VECTOR = 16 };
    bool is_strided = false, is_dilated = false, is_single = true, overhangs = false;
    for (int i = 0; i < task->window.rank; i++) {
        const WindowAxis *axis = &task->window.axes[i];
        is_strided |= axis->stride > 1;
        is_dilated |= axis->dilation > 1 && axis->kernel > 1;
        is_single &= axis->kernel == 1;
        overhangs |= axis->input < window_extent(axis) + axis->stride - 1;
    }
    bool is_narrow = is_single && task->channels[CONV_IMAGES] < VECTOR;
    bool is_half_overhang = overhangs && arithmetic != DTYPE_F32;
    if (task->wanted == CONV_WEIGHTS)
        return is_half_overhang || (is_strided && (is_dilated || is_narrow));
    return is_half_overhang && task->window.rank == 3;
}

// ---- Making the kernel

static dnnl_status_t describe_conv(const Problem *problem, dnnl_primitive_desc_t *made,
                                   const Desc *descs, Desc bias,
                                   const_dnnl_primitive_attr_t attributes) {
    const Geometry *geometry = problem->context;
    Desc by_role[CONV_ROLES] = {0};
    for (int i = 0; i < OPERANDS; i++)
        by_role[ROLES[geometry->wanted][i]] = descs[i];
    Desc x = by_role[CONV_IMAGES], w = by_role[CONV_WEIGHTS], y = by_role[CONV_POSITIONS];
#define WINDOW geometry->strides, geometry->gaps, geometry->pads_begin, geometry->pads_end
    if (geometry->wanted == CONV_POSITIONS)
        return dnnl_convolution_forward_primitive_desc_create(
            made, problem->engine, dnnl_forward_inference, dnnl_convolution_direct, x, w, bias, y,
            WINDOW, attributes);
    if (geometry->wanted == CONV_IMAGES)
        return dnnl_convolution_backward_data_primitive_desc_create(
            made, problem->engine, dnnl_convolution_direct, x, w, y, WINDOW, NULL, attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        made, problem->engine, dnnl_convolution_direct, x, w, NULL, y, WINDOW, NULL, attributes);
#undef WINDOW
}

static Geometry geometry_of(const ConvTask *task) {
    Geometry geometry = {task->wanted};
    for (int i = 0; i < task->window.rank; i++) {
        const WindowAxis *axis = &task->window.axes[i];
        geometry.strides[i] = axis->stride;
        geometry.gaps[i] = axis->kernel > 1 ? axis->dilation - 1 : 0;
        geometry.pads_begin[i] = axis->pad_begin;
        geometry.pads_end[i] = axis->pad_end;
    }
    return geometry;
}

// A signal or a spectrogram has another length at every call, along an axis that is much longer
// than its others. Zeros after its end change none of its results.
static void pad_length(ConvTask *task) {
    const Window *window = &task->window;
    for (int i = 0; i < window->rank; i++) {
        const WindowAxis *axis = &window->axes[i];
        int64_t more = bucket_size(axis->output) - axis->output;
        for (int other = 0; other < window->rank; other++)
            more = other != i && axis->input <= 2 * window->axes[other].input ? 0 : more;
        task->tensors[CONV_POSITIONS].shape.dims[1 + i] += more;
        task->tensors[CONV_IMAGES].shape.dims[1 + i] += more * axis->stride;
    }
}

// Another shape may have chosen another layout. Reordering in each run then takes a little time,
// where a second copy would double the memory.
static const Packed *pack_filters(const KernelRequest *request, const Operation *operation) {
    const Library *library = request->state;
    const Literal *literal = request->weights ? conv_weights(request->node) : NULL;
    if (!literal)
        return NULL;
    Desc desc = implementation_desc(operation->implementation, DNNL_ARG_WEIGHTS);
    Layout layout = desc_layout(desc);
    Packed *packed = weights_pack(request->weights,
                                  &(WeightSource){literal, operation->views[FACTOR_B], "onednn"},
                                  literal->dtype, &layout);
    if (!packed->description)
        packed->description = desc_copy(library->arena, desc);
    return packed;
}

const Kernel *conv_kernel(const KernelRequest *request) {
    const Library *library = request->state;
    ConvTask task = conv_task_of(request->call);
    if (has_unusual_window(&task.window) || meets_known_fault(&task, request->arithmetic))
        return NULL;
    Epilogue epilogue = conv_epilogue(request->call, &task);
    Geometry geometry = geometry_of(&task);
    Problem problem = {
        library->engine,           .weights = task.wanted == CONV_WEIGHTS ? RESULT : FACTOR_B,
        .epilogue = &epilogue,     .takes_bias = task.wanted == CONV_POSITIONS,
        .describe = describe_conv, .context = &geometry};
    int64_t slice = request->arithmetic == DTYPE_F32 ? conv_slice_size(&task) : task.samples;
    if (request->lengths_vary)
        pad_length(&task);
    for (int i = 0; i < OPERANDS; i++) {
        Tensor typed = {.dtype = i == RESULT ? epilogue.result.dtype : request->arithmetic};
        problem.views[i] = view_for(&task, ROLES[task.wanted][i], &typed, slice);
        problem.arguments[i] = ARGUMENTS[task.wanted][i];
    }
    Arena *scratch = arena_new(request->arena);
    Operation operation = operation_choose(scratch, &problem);
    if (!implementation_is_fast(operation.implementation)) {
        arena_free(scratch);
        return NULL;
    }
    const Packed *weights = pack_filters(request, &operation);
    operation_compile(request->arena, &problem, &operation, weights ? weights->description : NULL);
    arena_free(scratch);
    ConvKernel *kernel = NEW(request->arena, ConvKernel);
    *kernel = (ConvKernel){
        {arena_format(request->arena, "onednn %s", implementation_name(operation.implementation)),
         weights ? INPUT(LAYER_WEIGHTS) : 0, run_conv},
        operation,
        weights,
        slice};
    return &kernel->base;
}
