// Batch, instance and group normalisation in a training graph. The elements that share a mean make
// a set: a channel of the whole batch, or some channels of one sample. A thread brings a block of
// sets into its cache, each set in one piece, and does all their passes there.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"

enum { IN_X, IN_SCALE, IN_BIAS, IN_MEAN, IN_VARIANCE };
enum { OUT_MEAN = 1, OUT_VARIANCE, OUT_SAVED };
enum { GRAD_SAVED = 2, GRAD_DY };
enum { LEAST_RUN = 256 }; // of neighbouring elements, for converting them to be fast

typedef struct {
    float mean, factor;
} Saved;

// The tensor is [rows, columns, plane], where a column is a channel of all samples or of one.
typedef struct {
    const OpCall *call;
    int64_t channels, rows, columns, plane;
    int64_t set_columns, block_columns;
    bool measures; // else the running statistics are used
    const float *scale, *bias;
    Saved *saved;          // by set
    double *variances;     // by set
    float *dscale, *dbias; // by column
} Job;

static const OpDef *standard_form(const Node *node) {
    return op_find("", attr_string(node, "form", ""));
}

static Job job_of(const OpCall *call) {
    const Shape *shape = &call->in[IN_X]->shape;
    int64_t channels = shape->rank > 1 ? shape->dims[1] : 1;
    Job job = {call, channels, shape->dims[0], channels, shape_span(shape, 2, shape->rank), 1};
    job.measures = attr_int(call->node, "training_mode", 0);
    if (standard_form(call->node) != op_find("", "BatchNormalization")) {
        job.measures = true;
        job.columns *= job.rows;
        job.rows = 1;
        job.set_columns = MAX(channels / attr_int(call->node, "num_groups", MAX(channels, 1)), 1);
    }
    job.block_columns = MAX(LEAST_RUN / MAX(job.set_columns * job.plane, 1), 1) * job.set_columns;
    return job;
}

// Some columns, as [columns, rows, plane].
typedef struct {
    int64_t first, count;
    float *x, *dy, *run;
} Block;

static void load_block(const Job *job, const Block *block, float *to, const Tensor *tensor) {
    int64_t plane = job->plane, run = block->count * plane;
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t first = (row * job->columns + block->first) * plane;
        if (block->count == 1 || job->rows == 1) {
            floats_copy(to + row * run, tensor, first, run);
            continue;
        }
        const float *from = floats_read(tensor, first, run, block->run);
        for (int64_t j = 0; j < block->count; j++)
            memcpy(to + (j * job->rows + row) * plane, from + j * plane,
                   (size_t)plane * sizeof *to);
    }
}

static void store_block(const Job *job, const Block *block, const Tensor *tensor,
                        const float *from) {
    int64_t plane = job->plane, run = block->count * plane;
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t first = (row * job->columns + block->first) * plane;
        if (block->count == 1 || job->rows == 1) {
            floats_write(tensor, first, run, from + row * run);
            continue;
        }
        float *to = floats_target(tensor, first, block->run);
        for (int64_t j = 0; j < block->count; j++)
            memcpy(to + j * plane, from + (j * job->rows + row) * plane,
                   (size_t)plane * sizeof *to);
        floats_write(tensor, first, run, to);
    }
}

// This and the next leave their results in `x`.
VECTORIZED static void normalize_set(const Job *job, int64_t set, float *x) {
    int64_t length = job->rows * job->plane;
    if (job->measures) {
        Moments moments = floats_moments(x, job->set_columns * length, true);
        job->saved[set].mean = (float)moments.mean;
        job->variances[set] = moments.variance;
    }
    double epsilon = attr_float(job->call->node, "epsilon", 1e-5f);
    job->saved[set].factor = (float)(1 / sqrt(job->variances[set] + epsilon));
    Saved saved = job->saved[set];
    for (int64_t j = 0; j < job->set_columns; j++, x += length) {
        int64_t channel = (set * job->set_columns + j) % job->channels;
        float factor = saved.factor * job->scale[channel], bias = job->bias[channel];
        for (int64_t i = 0; i < length; i++)
            x[i] = (x[i] - saved.mean) * factor + bias;
    }
}

VECTORIZED static void differentiate_set(const Job *job, int64_t set, float *restrict x,
                                         const float *dy) {
    int64_t length = job->rows * job->plane, first = set * job->set_columns;
    Saved saved = job->saved[set];
    double shift = 0, stretch = 0;
    for (int64_t j = 0; j < job->set_columns; j++) {
        double dbias = floats_sum(dy + j * length, length);
        double dscale =
            floats_centered_dot(dy + j * length, 0, x + j * length, saved.mean, length) *
            saved.factor;
        job->dbias[first + j] = (float)dbias;
        job->dscale[first + j] = (float)dscale;
        shift += dbias * job->scale[(first + j) % job->channels];
        stretch += dscale * job->scale[(first + j) % job->channels];
    }
    double share = saved.factor / (double)(job->set_columns * length);
    float offset = job->measures ? (float)(shift * share) : 0;
    float slope = job->measures ? (float)(stretch * share * saved.factor) : 0;
    for (int64_t j = 0; j < job->set_columns; j++, x += length, dy += length) {
        float factor = saved.factor * job->scale[(first + j) % job->channels];
        for (int64_t i = 0; i < length; i++)
            x[i] = dy[i] * factor - offset - (x[i] - saved.mean) * slope;
    }
}

static void run_blocks(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    const OpCall *call = job->call;
    int64_t length = job->rows * job->plane, size = job->block_columns * length;
    Arena *arena = scratch_arena();
    Block block = {.x = floats_new(arena, size),
                   .dy = job->dscale ? floats_new(arena, size) : NULL,
                   .run = floats_new(arena, LEAST_RUN)};
    for (int64_t number = begin; number < end; number++) {
        block.first = number * job->block_columns;
        block.count = MIN(job->columns - block.first, job->block_columns);
        load_block(job, &block, block.x, call->in[IN_X]);
        if (block.dy)
            load_block(job, &block, block.dy, call->in[GRAD_DY]);
        for (int64_t j = 0; j < block.count; j += job->set_columns) {
            int64_t set = (block.first + j) / job->set_columns;
            if (block.dy)
                differentiate_set(job, set, block.x + j * length, block.dy + j * length);
            else
                normalize_set(job, set, block.x + j * length);
        }
        if (call->out[0])
            store_block(job, &block, call->out[0], block.x);
    }
    arena_free(arena);
}

static void run_job(Job *job) {
    job->scale = floats_of(job->call->scratch, job->call->in[IN_SCALE]);
    parallel_for((job->columns + job->block_columns - 1) / job->block_columns,
                 grain_for(job->block_columns * job->rows * job->plane), run_blocks, job);
}

static void update_statistics(const Job *job) {
    const OpCall *call = job->call;
    double kept = attr_float(call->node, "momentum", 0.9f),
           count = (double)(job->rows * job->plane);
    for (size_t k = 0; k < 2; k++)
        for (int64_t c = 0; call->out[OUT_MEAN + k] && c < job->channels; c++) {
            double measured = k == 0 ? job->saved[c].mean : job->variances[c] * count / (count - 1);
            float updated =
                (float)(kept * tensor_real(call->in[IN_MEAN + k], c) + (1 - kept) * measured);
            floats_write(call->out[OUT_MEAN + k], c, 1, &updated);
        }
}

static void channel_norm_run(const OpCall *call) {
    Job job = job_of(call);
    int64_t sets = job.columns / job.set_columns;
    job.bias = floats_of(call->scratch, call->in[IN_BIAS]);
    job.saved =
        call->out[OUT_SAVED] ? call->out[OUT_SAVED]->data : NEW_ARRAY(call->scratch, Saved, sets);
    job.variances = NEW_ARRAY(call->scratch, double, sets);
    for (int64_t c = 0; !job.measures && c < sets; c++) {
        job.saved[c].mean = (float)tensor_real(call->in[IN_MEAN], c);
        job.variances[c] = tensor_real(call->in[IN_VARIANCE], c);
    }
    run_job(&job);
    update_statistics(&job);
}

static void channel_norm_shape(const OpCall *call) {
    standard_form(call->node)->shape(call);
    Job job = job_of(call);
    if (call->out[OUT_VARIANCE] && job.rows * job.plane < 2)
        fail("batch statistics need more than one value per channel, but the input has shape %s; "
             "use a batch size that leaves no batch of 1, or freeze this node",
             shape_text(&call->in[IN_X]->shape).chars);
    set_output_shape(call, OUT_SAVED, SHAPE(job.columns / job.set_columns, 2));
}

const OpDef op_ChannelNorm = {"ChannelNorm",
                              .traits = OP_ANY_FLOATS,
                              .shape = channel_norm_shape,
                              .run = channel_norm_run,
                              .gradient = channel_norm_gradient,
                              .fixed_inputs = INPUT(IN_MEAN) | INPUT(IN_VARIANCE)};

static void channel_norm_grad_run(const OpCall *call) {
    Job job = job_of(call);
    job.saved = call->in[GRAD_SAVED]->data;
    job.dscale = floats_new(call->scratch, job.columns);
    job.dbias = floats_new(call->scratch, job.columns);
    run_job(&job);
    Tensor sums = {.dtype = DTYPE_F32, SHAPE(job.columns / job.channels, job.channels)};
    for (size_t k = IN_SCALE; k <= IN_BIAS; k++) {
        sums.data = k == IN_SCALE ? job.dscale : job.dbias;
        if (call->out[k])
            sum_to(call->scratch, call->out[k], &sums);
    }
}

static void channel_norm_grad_shape(const OpCall *call) {
    for (size_t k = IN_X; k <= IN_BIAS; k++)
        set_output_shape(call, k, call->in[MIN(k, IN_SCALE)]->shape);
}

static const OpDef op_ChannelNormGrad = {"ChannelNormGrad", .traits = OP_ANY_FLOATS,
                                         .shape = channel_norm_grad_shape,
                                         .run = channel_norm_grad_run};

void channel_norm_gradient(Backward *b) {
    Node *norm = b->node;
    if (norm->def != &op_ChannelNorm) {
        attr_set_string(norm, "form", norm->op_type);
        norm = compute_with(b, &op_ChannelNorm);
    }
    Value *saved = add_output(norm, OUT_SAVED, DTYPE_F32);
    Node *grad =
        emit_like(b, &op_ChannelNormGrad, VALUES(b->x[IN_X], b->x[IN_SCALE], saved, b->dy));
    for (size_t i = IN_X; i <= IN_BIAS; i++)
        give_output(b, i, grad, i);
}
