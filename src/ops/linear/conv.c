// Conv and ConvTranspose as matrix products. The patches under a run of window positions form a
// matrix, with a row per channel and tap. Conv gathers it and multiplies; ConvTranspose multiplies
// and scatters it.
#include "ops/linear/conv.h"

#include <inttypes.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/linear/matrix.h"

enum { CONV_TYPES = ONLY(DTYPE_F32) | ONLY(DTYPE_F64) };

Convolution convolution_of(const OpCall *call) {
    const Shape *x = &call->in[0]->shape, *w = &call->in[1]->shape;
    Convolution conv = {.is_transposed = node_is(call->node, "ConvTranspose"),
                        .groups = attr_int(call->node, "group", 1)};
    if (x->rank < 3 || w->rank != x->rank)
        fail("expected an input and weights of one rank, at least 3, but got %s and %s",
             shape_text(x).chars, shape_text(w).chars);
    if (conv.groups < 1 || x->dims[1] % conv.groups || w->dims[0] % conv.groups ||
        (conv.is_transposed ? w->dims[0] != x->dims[1] : w->dims[1] != x->dims[1] / conv.groups))
        fail("weights %s do not fit input %s with group %" PRId64, shape_text(w).chars,
             shape_text(x).chars, conv.groups);
    conv.images = x->dims[0];
    conv.inputs = x->dims[1] / conv.groups;
    conv.outputs = conv.is_transposed ? w->dims[1] : w->dims[0] / conv.groups;
    int64_t channels = dims_count((int64_t[]){conv.groups, conv.outputs}, 2);
    if (call->in[2] && !shape_equal(&call->in[2]->shape, &SHAPE(channels)))
        fail("expected a bias of shape [%" PRId64 "], but got %s", channels,
             shape_text(&call->in[2]->shape).chars);
    Shape kernel = spatial_shape(w);
    conv.window = conv.is_transposed ? window_transposed_of(call->node, spatial_shape(x), &kernel)
                                     : window_of(call->node, spatial_shape(x), &kernel);
    return conv;
}

static void conv_shape(const OpCall *call) {
    Convolution conv = convolution_of(call);
    call->out[0]->shape =
        window_output_shape(&conv.window, conv.images, conv.groups * conv.outputs);
}

// ---- Moving patches.

// What one tap meets along a line of positions: `count` elements, a stride apart.
typedef struct {
    int64_t in_patches, in_plane, count;
} Run;

typedef struct {
    const OpCall *call;
    Convolution conv;
    // The window as a Conv would have it: `input` counts elements and `output` positions.
    Window window;
    int64_t taps, positions, elements; // over all axes
    int64_t chunk;                     // positions handled at a time
    DType dtype;
    int64_t element_size;
} Job;

typedef struct {
    Arena *arena;
    VEC(Run) runs; // the same for every channel
    int64_t first, count;
} Chunk;

static void add_run(const Job *job, Chunk *chunk, int64_t tap, int64_t position, int64_t count) {
    const WindowAxis *last = &job->window.axes[job->window.rank - 1];
    int64_t start = window_element(last, position % last->output, tap % last->kernel);
    WindowRange inside = window_clip(start, last->stride, count, last->input);
    if (inside.begin == inside.end)
        return;
    Run run = {tap * chunk->count + position - chunk->first + inside.begin,
               start + inside.begin * last->stride, inside.end - inside.begin};
    int64_t stride = 1;
    for (const WindowAxis *inner = last; inner > job->window.axes; inner--) {
        const WindowAxis *axis = inner - 1;
        position /= inner->output;
        tap /= inner->kernel;
        stride *= inner->input;
        int64_t element = window_element(axis, position % axis->output, tap % axis->kernel);
        if (element < 0 || element >= axis->input)
            return;
        run.in_plane += element * stride;
    }
    PUSH(chunk->arena, chunk->runs, run);
}

static void move_chunk_to(const Job *job, Chunk *chunk, int64_t first) {
    if (chunk->count > 0 && chunk->first == first)
        return;
    chunk->first = first;
    chunk->count = MIN(job->positions - first, job->chunk);
    chunk->runs.count = 0;
    int64_t line = job->window.axes[job->window.rank - 1].output, end = first + chunk->count;
    for (int64_t tap = 0; tap < job->taps; tap++)
        for (int64_t position = first; position < end; position += line - position % line)
            add_run(job, chunk, tap, position, MIN(end - position, line - position % line));
}

// Moves one channel's patches: Conv's from the plane, ConvTranspose's onto it.
#define DEFINE_MOVE_PATCHES(name, type)                                                            \
    VECTORIZED static void name(const Job *job, const Chunk *chunk, void *patches, void *plane) {  \
        typedef type Number;                                                                       \
        int64_t stride = job->window.axes[job->window.rank - 1].stride;                            \
        for (size_t r = 0; r < chunk->runs.count; r++) {                                           \
            Run run = chunk->runs.items[r];                                                        \
            Number *restrict row = (Number *)patches + run.in_patches;                             \
            Number *restrict line = (Number *)plane + run.in_plane;                                \
            if (job->conv.is_transposed)                                                           \
                for (int64_t i = 0; i < run.count; i++)                                            \
                    line[i * stride] += row[i];                                                    \
            else                                                                                   \
                for (int64_t i = 0; i < run.count; i++)                                            \
                    row[i] = line[i * stride];                                                     \
        }                                                                                          \
    }

DEFINE_MOVE_PATCHES(move_patches_f32, float)
DEFINE_MOVE_PATCHES(move_patches_f64, double)

static void *at(const Job *job, void *data, int64_t element) {
    return (char *)data + element * job->element_size;
}

static void move_patches(const Job *job, const Chunk *chunk, int64_t channels, void *patches,
                         void *planes) {
    for (int64_t channel = 0; channel < channels; channel++)
        (job->dtype == DTYPE_F32 ? move_patches_f32 : move_patches_f64)(
            job, chunk, at(job, patches, channel * job->taps * chunk->count),
            at(job, planes, channel * job->elements));
}

// ---- What both kernels start with.

static void fill_with_bias(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const Tensor *y = call->out[0];
    int64_t size = shape_span(&y->shape, 2, y->shape.rank);
    for (int64_t plane = begin; plane < end; plane++) {
        double bias = call->in[2] ? tensor_real(call->in[2], plane % y->shape.dims[1]) : 0;
        if (y->dtype == DTYPE_F32)
            for (int64_t i = 0; i < size; i++)
                ((float *)y->data)[plane * size + i] = (float)bias;
        else
            for (int64_t i = 0; i < size; i++)
                ((double *)y->data)[plane * size + i] = bias;
    }
}

// Returns false if the bias is the whole result.
static bool start_job(Job *job, const OpCall *call) {
    const Tensor *y = call->out[0];
    parallel_for(shape_span(&y->shape, 0, 2), grain_for(shape_span(&y->shape, 2, y->shape.rank)),
                 fill_with_bias, (void *)call);
    if (tensor_count(call->in[0]) == 0 || tensor_count(call->in[1]) == 0)
        return false;
    *job = (Job){call,
                 convolution_of(call),
                 .taps = 1,
                 .positions = 1,
                 .elements = 1,
                 .dtype = y->dtype,
                 .element_size = (int64_t)dtype_size(y->dtype)};
    job->window = job->conv.window;
    for (int i = 0; i < job->window.rank; i++) {
        WindowAxis *axis = &job->window.axes[i];
        if (job->conv.is_transposed) {
            axis->input = job->conv.window.axes[i].output;
            axis->output = job->conv.window.axes[i].input;
        }
        job->taps *= axis->kernel;
        job->positions *= axis->output;
        job->elements *= axis->input;
    }
    // Enough positions for the product to be efficient, and few enough to stay in the cache.
    enum { PATCH_ELEMENTS = 1 << 16, FEWEST_POSITIONS = 32 };
    int64_t rows = job->taps * (job->conv.is_transposed ? job->conv.outputs : job->conv.inputs);
    int64_t chunk = MAX(PATCH_ELEMENTS / rows / FEWEST_POSITIONS, 1) * FEWEST_POSITIONS;
    job->chunk = MIN(chunk, job->positions);
    return true;
}

// ---- Conv

// A task is one chunk of one group of one image.
static void convolve(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    const Convolution *conv = &job->conv;
    int64_t depth = conv->inputs * job->taps, parts = conv->images * conv->groups;
    Chunk chunk = {scratch_arena()};
    void *patches =
        arena_buffer(chunk.arena, (size_t)depth, (size_t)(job->chunk * job->element_size));
    for (int64_t task = begin; task < end; task++) {
        int64_t part = task % parts, group = part % conv->groups;
        move_chunk_to(job, &chunk, task / parts * job->chunk);
        memset(patches, 0, (size_t)(depth * chunk.count * job->element_size));
        move_patches(job, &chunk, conv->inputs, patches,
                     at(job, job->call->in[0]->data, part * conv->inputs * job->elements));
        const void *weights = at(job, job->call->in[1]->data, group * conv->outputs * depth);
        void *planes = at(job, job->call->out[0]->data, part * conv->outputs * job->positions);
        matrix_multiply(&(Product){.dtype = job->dtype,
                                   .rows = conv->outputs,
                                   .columns = chunk.count,
                                   .depth = depth,
                                   .a = matrix_by_rows(weights, depth),
                                   .b = matrix_by_rows(patches, chunk.count),
                                   .c = at(job, planes, chunk.first),
                                   .c_stride = job->positions,
                                   .accumulate = true});
    }
    arena_free(chunk.arena);
}

static void conv_run(const OpCall *call) {
    Job job;
    if (!start_job(&job, call))
        return;
    int64_t chunks = (job.positions + job.chunk - 1) / job.chunk;
    parallel_for(chunks * job.conv.images * job.conv.groups,
                 grain_for(job.chunk * job.taps * job.conv.inputs), convolve, &job);
}

const OpDef op_Conv = {
    "Conv",          .precision = CLASS_ALLOW, .bias_inputs = INPUT(2),  .shape = conv_shape,
    .run = conv_run, .types = CONV_TYPES,      .gradient = conv_gradient};

// ---- ConvTranspose

// Windows overlap, so threads share out the output planes and not the positions.
static void convolve_transposed(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    const Convolution *conv = &job->conv;
    int64_t rows = conv->outputs * job->taps;
    Chunk chunk = {scratch_arena()};
    void *patches =
        arena_buffer(chunk.arena, (size_t)rows, (size_t)(job->chunk * job->element_size));
    for (int64_t first = 0; first < job->positions; first += job->chunk) {
        move_chunk_to(job, &chunk, first);
        for (int64_t plane = begin; plane < end; plane += conv->outputs - plane % conv->outputs) {
            int64_t part = plane / conv->outputs, channel = plane % conv->outputs;
            int64_t channels = MIN(end - plane, conv->outputs - channel);
            void *weights =
                at(job, job->call->in[1]->data, part % conv->groups * conv->inputs * rows);
            void *x = at(job, job->call->in[0]->data, part * conv->inputs * job->positions);
            matrix_multiply(
                &(Product){.dtype = job->dtype,
                           .rows = channels * job->taps,
                           .columns = chunk.count,
                           .depth = conv->inputs,
                           .a = matrix_by_columns(at(job, weights, channel * job->taps), rows),
                           .b = matrix_by_rows(at(job, x, first), job->positions),
                           .c = patches,
                           .c_stride = chunk.count});
            move_patches(job, &chunk, channels, patches,
                         at(job, job->call->out[0]->data, plane * job->elements));
        }
    }
    arena_free(chunk.arena);
}

static void conv_transpose_run(const OpCall *call) {
    Job job;
    if (start_job(&job, call))
        parallel_for(shape_span(&call->out[0]->shape, 0, 2), grain_for(job.elements),
                     convolve_transposed, &job);
}

const OpDef op_ConvTranspose = {"ConvTranspose",           .precision = CLASS_ALLOW,
                                .bias_inputs = INPUT(2),   .shape = conv_shape,
                                .run = conv_transpose_run, .types = CONV_TYPES,
                                .gradient = conv_gradient};
