// The convolutions of a training graph (ops/backward/conv.h). They go through the batch a tile of
// samples at a time. A tile is widened and gets its channels last in one pass, and that copy serves
// both gradients.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/conv_tiles.h"
#include "ops/floats.h"
#include "runtime/dnnl/kernel.h"
#include "runtime/dnnl/reorder.h"
#include "runtime/dnnl/window.h"

typedef struct {
    Kernel base;
    int64_t tile; // samples; a divisor of their number
    int64_t channels[CONV_WEIGHTS], planes[CONV_WEIGHTS], weight_count;
    Primitive primitives[CONV_ROLES]; // by what they compute
    // To the weights' layout for the primitive that reads them, and from that of their gradient.
    Reorder packing, unpacking;
    // In the scratch.
    size_t tiles_at[CONV_WEIGHTS], plain_at, packed_at, gradient_at, sums_at;
    size_t gradient_size;
    WindowTable table; // has entries if the weights' gradient is found tap by tap
} ConvKernel;

// ---- Running

typedef struct {
    const ConvKernel *kernel;
    ConvTask task;
    char *scratch;
    ConvTile tiles[CONV_WEIGHTS];
} Run;

typedef struct {
    float *sums;
    const float *terms;
} Addition;

VECTORIZED static void add_range(void *context, int64_t begin, int64_t end) {
    Addition addition = *(const Addition *)context;
    for (int64_t i = begin; i < end; i++)
        addition.sums[i] += addition.terms[i];
}

static void add_weight_gradient(const Run *run, bool is_first) {
    const ConvKernel *kernel = run->kernel;
    if (kernel->table.entries) {
        correlate_by_taps((float *)(run->scratch + kernel->sums_at), !is_first, run->tiles,
                          &kernel->table, run->task.groups > 1);
        return;
    }
    Addition addition = {(float *)(run->scratch + kernel->sums_at),
                         (float *)(run->scratch + kernel->gradient_at)};
    Argument arguments[] = {{DNNL_ARG_SRC, run->tiles[CONV_IMAGES].data},
                            {DNNL_ARG_DIFF_DST, run->tiles[CONV_POSITIONS].data},
                            {DNNL_ARG_DIFF_WEIGHTS, is_first ? addition.sums : addition.terms}};
    primitive_run(&kernel->primitives[CONV_WEIGHTS], arguments, COUNT_OF(arguments), run->scratch);
    if (!is_first)
        parallel_for((int64_t)(kernel->gradient_size / sizeof(float)), grain_for(1), add_range,
                     &addition);
}

static void compute_tile(const Run *run, ConvRole role, const void *weights) {
    bool is_forward = role == CONV_POSITIONS;
    Argument arguments[] = {
        {is_forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, run->tiles[CONV_IMAGES].data},
        {is_forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, run->tiles[CONV_POSITIONS].data},
        {DNNL_ARG_WEIGHTS, weights}};
    primitive_run(&run->kernel->primitives[role], arguments, COUNT_OF(arguments), run->scratch);
}

static const void *pack_weights_now(const Run *run) {
    const ConvKernel *kernel = run->kernel;
    if (!run->task.wanted[CONV_IMAGES] && !run->task.wanted[CONV_POSITIONS])
        return NULL;
    const float *plain = floats_read(run->task.given[CONV_WEIGHTS], 0, kernel->weight_count,
                                     (float *)(run->scratch + kernel->plain_at));
    if (!reorder_is_needed(&kernel->packing))
        return plain;
    reorder_run(&kernel->packing, run->scratch + kernel->packed_at, plain, run->scratch);
    return run->scratch + kernel->packed_at;
}

static void unpack_gradient(const Run *run, const Tensor *dw) {
    const ConvKernel *kernel = run->kernel;
    float *sums = (float *)(run->scratch + kernel->sums_at), *plain = sums;
    if (reorder_is_needed(&kernel->unpacking)) {
        plain = floats_target(dw, 0, (float *)(run->scratch + kernel->plain_at));
        reorder_run(&kernel->unpacking, plain, sums, run->scratch);
    }
    floats_write(dw, 0, kernel->weight_count, plain);
}

static void run_conv(const Kernel *base, const OpCall *call, void *scratch) {
    Run run = {(const ConvKernel *)base, conv_task_of(call), scratch};
    const ConvTask *task = &run.task;
    const ConvKernel *kernel = run.kernel;
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        run.tiles[role] = (ConvTile){(float *)(run.scratch + kernel->tiles_at[role]), kernel->tile,
                                     kernel->planes[role], kernel->channels[role]};
    const float *bias = task->bias ? floats_of(call->scratch, task->bias) : NULL;
    const void *weights = pack_weights_now(&run);
    for (int64_t first = 0; first < task->samples; first += kernel->tile) {
        for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
            if (task->given[role])
                conv_tile_load(&run.tiles[role], task->given[role], first);
        if (task->wanted[CONV_WEIGHTS])
            add_weight_gradient(&run, first == 0);
        for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
            if (task->wanted[role]) {
                compute_tile(&run, role, weights);
                conv_tile_store(&run.tiles[role], task->wanted[role], first, bias);
            }
    }
    if (task->wanted[CONV_WEIGHTS])
        unpack_gradient(&run, task->wanted[CONV_WEIGHTS]);
}

// ---- Making the kernel

// Each tile reads all the weights, so it is at least as large as they are.
static int64_t tile_samples(const ConvKernel *kernel, int64_t samples) {
    enum { TILE_ELEMENTS = 1 << 20 };
    int64_t each =
        kernel->channels[0] * kernel->planes[0] + kernel->channels[1] * kernel->planes[1];
    int64_t wanted = MAX(MAX(TILE_ELEMENTS, 2 * kernel->weight_count) / each, 1),
            tile = MIN(wanted, samples);
    while (samples % tile)
        tile--;
    return tile * 8 < wanted ? samples : tile;
}

static Desc tile_desc(Builder *builder, const ConvKernel *kernel, const ConvTask *task,
                      ConvRole role) {
    Shape shape = SHAPE(kernel->tile, kernel->channels[role]);
    for (int i = 0; i < task->window.rank; i++)
        shape_push(&shape,
                   role == CONV_IMAGES ? task->window.axes[i].input : task->window.axes[i].output);
    int64_t strides[MAX_RANK] = {shape_span(&shape, 1, shape.rank), 1};
    for (int axis = 2; axis < shape.rank; axis++)
        strides[axis] = shape.dims[1] * shape_span(&shape, axis + 1, shape.rank);
    return desc_strided(builder->arena, DTYPE_F32, shape, strides);
}

static Shape weights_shape(const ConvTask *task) {
    Shape shape = task->groups > 1 ? SHAPE(task->groups) : (Shape){0};
    shape_push(&shape, task->channels[CONV_POSITIONS]);
    shape_push(&shape, task->channels[CONV_IMAGES]);
    for (int i = 0; i < task->window.rank; i++)
        shape_push(&shape, task->window.axes[i].kernel);
    return shape;
}

// Sets the offers, by what they compute, and returns whether oneDNN has all that are wanted.
static bool find_offers(Builder *builder, const ConvKernel *kernel, const ConvTask *task,
                        Offer *offers) {
    WindowArguments window;
    if (!window_arguments(&task->window, &window))
        return false;
    dnnl_engine_t engine = builder->backend->engine;
    const_dnnl_primitive_attr_t attributes = builder->backend->attributes;
    Desc x = tile_desc(builder, kernel, task, CONV_IMAGES),
         y = tile_desc(builder, kernel, task, CONV_POSITIONS);
    Desc w = desc_any(builder->arena, DTYPE_F32, weights_shape(task));
    dnnl_primitive_desc_t made = NULL;
#define WINDOW window.strides, window.gaps, window.pads_begin, window.pads_end
    Offer forward = offers[CONV_POSITIONS] =
        offer_accept(builder,
                     dnnl_convolution_forward_primitive_desc_create(
                         &made, engine, dnnl_forward_training, dnnl_convolution_direct, x, w, NULL,
                         y, WINDOW, attributes),
                     &made);
    if (forward && task->wanted[CONV_IMAGES])
        offers[CONV_IMAGES] = offer_accept(
            builder,
            dnnl_convolution_backward_data_primitive_desc_create(
                &made, engine, dnnl_convolution_direct, x, w, y, WINDOW, forward, attributes),
            &made);
    if (forward && task->wanted[CONV_WEIGHTS])
        offers[CONV_WEIGHTS] = offer_accept(
            builder,
            dnnl_convolution_backward_weights_primitive_desc_create(
                &made, engine, dnnl_convolution_direct, x, w, NULL, y, WINDOW, forward, attributes),
            &made);
#undef WINDOW
    for (ConvRole role = 0; role < CONV_ROLES; role++)
        if (task->wanted[role] && !offers[role])
            return false;
    return true;
}

static void add_primitive(Builder *builder, ConvKernel *kernel, const ConvTask *task, ConvRole role,
                          Offer offer) {
    kernel->primitives[role] = primitive_new(builder, offer);
    Desc plain = desc_dense(builder->arena, DTYPE_F32, weights_shape(task));
    Desc blocked =
        offer_desc(offer, role == CONV_WEIGHTS ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS);
    size_t size = dnnl_memory_desc_get_size(blocked);
    if (role != CONV_WEIGHTS) {
        kernel->packing = reorder_new(builder, blocked, plain);
        kernel->packed_at = reserve_scratch(builder, size);
        return;
    }
    kernel->unpacking = reorder_new(builder, plain, blocked);
    kernel->gradient_size = size;
    kernel->sums_at = reserve_scratch(builder, size);
    kernel->gradient_at = reserve_scratch(builder, kernel->tile < task->samples ? size : 0);
}

// oneDNN's kernels are slow on short rows, and its depthwise one takes only small windows.
static bool prefers_taps(const ConvKernel *kernel, const ConvTask *task) {
    enum { SMALL_PLANE = 64, MANY_CHANNELS = 16 };
    if (MIN(kernel->channels[CONV_IMAGES], kernel->channels[CONV_POSITIONS]) < MANY_CHANNELS)
        return false;
    return task->groups == 1 ? kernel->planes[CONV_POSITIONS] <= SMALL_PLANE
                             : task->channels[CONV_IMAGES] * task->channels[CONV_POSITIONS] == 1;
}

static void plan_taps(Builder *builder, ConvKernel *kernel, const ConvTask *task) {
    Shape shape = weights_shape(task);
    int channel_axes = shape.rank - task->window.rank;
    int64_t strides[MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = axis < channel_axes ? shape_span(&shape, axis + 1, channel_axes)
                                            : shape_span(&shape, 0, channel_axes) *
                                                  shape_span(&shape, axis + 1, shape.rank);
    kernel->table = window_table(builder->arena, &task->window);
    kernel->unpacking = reorder_new(builder, desc_dense(builder->arena, DTYPE_F32, shape),
                                    desc_strided(builder->arena, DTYPE_F32, shape, strides));
    kernel->sums_at = reserve_scratch(builder, (size_t)kernel->weight_count * sizeof(float));
}

const Kernel *training_conv_kernel(Builder *builder) {
    ConvTask task = conv_task_of(builder->call);
    ConvKernel *kernel = NEW(builder->arena, ConvKernel);
    *kernel =
        (ConvKernel){.planes = {1, 1}, .weight_count = tensor_count(task.given[CONV_WEIGHTS])};
    for (int i = 0; i < task.window.rank; i++) {
        kernel->planes[CONV_IMAGES] *= task.window.axes[i].input;
        kernel->planes[CONV_POSITIONS] *= task.window.axes[i].output;
    }
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        kernel->channels[role] = task.groups * task.channels[role];
    if (task.samples * kernel->planes[CONV_POSITIONS] < LEAST_WORK / kernel->weight_count)
        return NULL;
    kernel->tile = tile_samples(kernel, task.samples);
    Offer offers[CONV_ROLES] = {0};
    if (!find_offers(builder, kernel, &task, offers))
        return NULL;

    Text name = text_new(builder->arena);
    for (ConvRole role = 0; role < CONV_ROLES; role++)
        if (role == CONV_WEIGHTS && task.wanted[role] && prefers_taps(kernel, &task)) {
            plan_taps(builder, kernel, &task);
            text_add(&name, "%sweights by taps", name.length ? ", " : "");
        } else if (task.wanted[role]) {
            add_primitive(builder, kernel, &task, role, offers[role]);
            text_add(&name, "%s%s", name.length ? ", " : "onednn ", offer_name(offers[role]));
        }
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        kernel->tiles_at[role] = reserve_scratch(
            builder,
            (size_t)(kernel->tile * kernel->channels[role] * kernel->planes[role]) * sizeof(float));
    kernel->plain_at = reserve_scratch(builder, (size_t)kernel->weight_count * sizeof(float));
    kernel->base = (Kernel){name.chars, builder->scratch_size, .run = run_conv};
    return &kernel->base;
}
