// Softmax and LogSoftmax in a training graph, a few lines at a time.
#include "ops/layers/softmax.h"

#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/layers/lines.h"

enum { BLOCK_ELEMENTS = 2048 };

typedef struct Job Job;
// Works on `count` slabs of [length, inner].
typedef void BlockKernel(const Job *job, float *out, const float *const *in, int64_t count);

struct Job {
    const OpCall *call;
    BlockKernel *kernel;
    Lines lines;
    bool takes_log, zeroes_nan;
};

static void run_blocks(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    const OpCall *call = job->call;
    int64_t slab = job->lines.length * job->lines.inner, most = MAX(BLOCK_ELEMENTS / slab, 1);
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 3 * most * slab);
    for (; begin < end; begin += most) {
        int64_t count = MIN(end - begin, most), first = begin * slab;
        const float *in[2] = {0};
        for (int64_t k = 0; k < 2 && call->in[k]; k++)
            in[k] = floats_read(call->in[k], first, count * slab, buffers + (k + 1) * most * slab);
        float *out = floats_target(call->out[0], first, buffers);
        job->kernel(job, out, in, count);
        floats_write(call->out[0], first, count * slab, out);
    }
    arena_free(arena);
}

static int line_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank);
}

static void run_lines(const OpCall *call, BlockKernel *kernel) {
    Job job = {call, kernel, lines_along(&call->in[0]->shape, line_axis(call)),
               attr_int(call->node, "log", 0), attr_int(call->node, "zeroes_nan", 0)};
    parallel_for(job.lines.outer, grain_for(job.lines.length * job.lines.inner), run_blocks, &job);
}

static void shape_lines(const OpCall *call) {
    line_axis(call);
    shape_like_input(call);
}

VECTORIZED static void forward_block(const Job *job, float *y, const float *const *in,
                                     int64_t count) {
    Tensor x = {
        .dtype = DTYPE_F32, SHAPE(count, job->lines.length, job->lines.inner), (void *)in[0]};
    softmax_along(y, &x, 1, job->takes_log);
    for (int64_t i = 0, end = job->zeroes_nan ? tensor_count(&x) : 0; i < end; i++)
        y[i] = isnan(y[i]) ? 0 : y[i];
}

static void forward_run(const OpCall *call) {
    run_lines(call, forward_block);
}

const OpDef op_LineSoftmax = {"LineSoftmax", .traits = OP_ANY_FLOATS, .shape = shape_lines,
                              .run = forward_run, .gradient = softmax_gradient};

LANEWISE void differentiate_line(float *restrict dx, const float *dy, const float *y,
                                 int64_t length, int64_t step, bool takes_log) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += takes_log ? dy[i * step] : dy[i * step] * y[i * step];
    for (int64_t i = 0; i < length * step; i += step)
        dx[i] = takes_log ? dy[i] - vector_exp(y[i]) * total : (dy[i] - total) * y[i];
}

VECTORIZED static void backward_block(const Job *job, float *dx, const float *const *in,
                                      int64_t count) {
    int64_t length = job->lines.length, inner = job->lines.inner;
    for (int64_t slab = 0; slab < count * length * inner; slab += length * inner)
        for (int64_t at = slab; at < slab + inner; at++) {
            if (inner > 1)
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, inner, job->takes_log);
            else if (job->takes_log)
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, 1, true);
            else
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, 1, false);
        }
}

static void backward_run(const OpCall *call) {
    run_lines(call, backward_block);
}

static const OpDef op_SoftmaxGrad = {"SoftmaxGrad", .traits = OP_ANY_FLOATS, .shape = shape_lines,
                                     .run = backward_run};

void softmax_gradient(Backward *b) {
    compute_with(b, &op_LineSoftmax);
    give(b, 0, with_attributes(b, EMIT_OP(b, &op_SoftmaxGrad, b->dy, b->kept_y)));
}

Value *emit_log_softmax_gradient(Backward *b, Value *dy, Value *y, int64_t axis) {
    return with_int(with_int(EMIT_OP(b, &op_SoftmaxGrad, dy, y), "log", 1), "axis", axis);
}

void log_softmax_gradient(Backward *b) {
    attr_set_int(compute_with(b, &op_LineSoftmax), "log", 1);
    give(b, 0, emit_log_softmax_gradient(b, b->dy, b->y, attr_int(b->node, "axis", -1)));
}
