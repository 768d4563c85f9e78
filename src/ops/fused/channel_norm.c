// Batch, instance and group normalisation. The elements that share a mean make a set: a channel of
// the whole batch, or some channels of one sample. With the channels first, a thread brings a set
// into its cache and does all its passes there. With the channels last, each pass takes all sets.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/build.h"
#include "ops/floats.h"
#include "ops/fused/columns.h"
#include "ops/fused/fused.h"
#include "ops/layers/expect.h"
#include "ops/layers/window.h"

enum { IN_X, IN_SCALE, IN_BIAS, IN_MEAN, IN_VARIANCE };
enum { OUT_MEAN = 1, OUT_VARIANCE, OUT_SAVED };
enum { GRAD_SAVED = 2, GRAD_DY };

typedef struct {
    float mean, factor;
} Saved;

// The tensor is [rows, columns, plane], where a column is a channel of all samples or of one.
typedef struct {
    const OpCall *call;
    int64_t channels, rows, columns, plane;
    int64_t set_columns;
    bool measures; // else the running statistics are used
    const float *scale, *bias;
    Saved *saved;          // by set
    double *variances;     // by set
    float *dscale, *dbias; // by column
} Job;

static const OpDef *standard_form(const Node *node) {
    return op_find("", attr_string(node, "form", ""));
}

void make_channel_norm(Node *node) {
    attr_set_string(node, "form", node->op_type);
    attr_remove(node, "channels_last"); // a stray
    redefine_node(node, &op_FusedChannelNorm);
}

static Shape model_shape(const OpCall *call) {
    Shape shape = call->in[IN_X]->shape;
    return attr_int(call->node, "channels_last", 0) ? with_channels_first(shape) : shape;
}

static Job job_of(const OpCall *call) {
    const Shape x = model_shape(call), *shape = &x;
    int64_t channels = shape->rank > 1 ? shape->dims[1] : 1;
    Job job = {call, channels, shape->dims[0], channels, shape_span(shape, 2, shape->rank), 1};
    job.measures = attr_int(call->node, "training_mode", 0);
    if (standard_form(call->node) != op_find("", "BatchNormalization")) {
        job.measures = true;
        job.columns *= job.rows;
        job.rows = 1;
        job.set_columns = MAX(channels / attr_int(call->node, "num_groups", MAX(channels, 1)), 1);
    }
    if (attr_int(call->node, "channels_last", 0)) {
        job.rows *= job.plane;
        job.plane = 1;
    }
    return job;
}

// A set's result is x * slope + offset, taken about its mean. Its gradient also has dy * factor.
typedef struct {
    float slope, offset;
} Line;

static void settle_set(const Job *job, int64_t set) {
    double epsilon = attr_float(job->call->node, "epsilon", 1e-5f);
    job->saved[set].factor = (float)(1 / sqrt(job->variances[set] + epsilon));
}

// From the gradients of the set's scales and biases.
static Line gradient_line(const Job *job, int64_t set) {
    double shift = 0, stretch = 0, factor = job->saved[set].factor;
    for (int64_t j = set * job->set_columns; job->measures && j < (set + 1) * job->set_columns;
         j++) {
        shift += (double)job->dbias[j] * job->scale[j % job->channels];
        stretch += (double)job->dscale[j] * job->scale[j % job->channels];
    }
    double share = factor / (double)(job->set_columns * job->rows * job->plane);
    return (Line){(float)(-stretch * share * factor), (float)(-shift * share)};
}

// ---- A set at a time, as [columns, rows, plane]. It has one column or one row.

static void move_set(const Job *job, int64_t set, const Tensor *tensor, float *buffer, bool loads) {
    int64_t run = job->set_columns * job->plane;
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t first = row * job->columns * job->plane + set * run;
        if (loads)
            floats_copy(buffer + row * run, tensor, first, run);
        else
            floats_write(tensor, first, run, buffer + row * run);
    }
}

// This and the next leave their results in `x`.
VECTORIZED static void normalize_set(const Job *job, int64_t set, float *x) {
    int64_t length = job->rows * job->plane;
    Moments moments = {job->measures ? 0 : job->saved[set].mean};
    if (job->measures) {
        moments = floats_moments(x, job->set_columns * length, true);
        job->saved[set].mean = moments.mean + moments.rest;
        job->variances[set] = moments.variance;
    }
    settle_set(job, set);
    for (int64_t j = 0; j < job->set_columns; j++, x += length) {
        int64_t channel = (set * job->set_columns + j) % job->channels;
        float factor = job->saved[set].factor * job->scale[channel], bias = job->bias[channel];
        for (int64_t i = 0; i < length; i++)
            x[i] = (x[i] - moments.mean - moments.rest) * factor + bias;
    }
}

VECTORIZED static void differentiate_set(const Job *job, int64_t set, float *restrict x,
                                         const float *dy) {
    int64_t length = job->rows * job->plane, first = set * job->set_columns;
    Saved saved = job->saved[set];
    for (int64_t j = 0; j < job->set_columns; j++) {
        job->dbias[first + j] = (float)floats_sum(dy + j * length, length);
        job->dscale[first + j] =
            (float)(floats_centered_dot(dy + j * length, 0, x + j * length, saved.mean, length) *
                    saved.factor);
    }
    Line line = gradient_line(job, set);
    for (int64_t j = 0; j < job->set_columns; j++, x += length, dy += length) {
        float factor = saved.factor * job->scale[(first + j) % job->channels];
        for (int64_t i = 0; i < length; i++)
            x[i] = dy[i] * factor + line.offset + (x[i] - saved.mean) * line.slope;
    }
}

static void run_sets(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    const OpCall *call = job->call;
    int64_t size = job->set_columns * job->rows * job->plane;
    Arena *arena = scratch_arena();
    float *x = floats_new(arena, size), *dy = job->dscale ? floats_new(arena, size) : NULL;
    for (int64_t set = begin; set < end; set++) {
        move_set(job, set, call->in[IN_X], x, true);
        if (dy) {
            move_set(job, set, call->in[GRAD_DY], dy, true);
            differentiate_set(job, set, x, dy);
        } else {
            normalize_set(job, set, x);
        }
        if (call->out[0])
            move_set(job, set, call->out[0], x, false);
    }
    arena_free(arena);
}

// ---- All sets at once, where each is a column of [rows, columns]

// Returns false if a sum has overflowed fp32.
static bool run_columns(const Job *job) {
    const OpCall *call = job->call;
    Arena *arena = call->scratch;
    const Tensor *x = call->in[IN_X], *dy = job->dscale ? call->in[GRAD_DY] : NULL;
    int64_t count = job->columns;
    ColumnLines lines = {floats_zeroed(arena, count), floats_new(arena, count),
                         floats_new(arena, count), floats_new(arena, count)};
    bool measures = job->measures && !dy;
    ColumnSums sums =
        measures ? column_sums(arena, x, NULL, lines.centers, count) : (ColumnSums){0};
    for (int64_t c = 0; c < count; c++)
        lines.centers[c] =
            measures ? (float)(sums.plain[c] / (double)job->rows) : job->saved[c].mean;
    if (measures || dy)
        sums = column_sums(arena, x, dy, lines.centers, count);
    for (int64_t c = 0; c < count; c++) {
        if (measures) {
            if (isinf(sums.products[c]))
                return false;
            job->saved[c].mean = lines.centers[c];
            job->variances[c] = sums.products[c] / (double)job->rows;
        }
        if (dy) {
            job->dbias[c] = (float)sums.plain[c];
            job->dscale[c] = (float)(sums.products[c] * job->saved[c].factor);
        } else {
            settle_set(job, c);
        }
        lines.factors[c] = job->saved[c].factor * job->scale[c];
        Line line = dy ? gradient_line(job, c) : (Line){lines.factors[c], job->bias[c]};
        lines.slopes[c] = line.slope;
        lines.offsets[c] = line.offset;
    }
    if (call->out[0])
        column_map(call->out[0], x, dy, &lines, count);
    return true;
}

static void run_job(Job *job) {
    job->scale = floats_of(job->call->scratch, job->call->in[IN_SCALE]);
    bool is_matrix = job->plane == 1 && job->columns == job->channels && job->set_columns == 1;
    if (!is_matrix || !run_columns(job))
        parallel_for(job->columns / job->set_columns,
                     grain_for(job->set_columns * job->rows * job->plane), run_sets, job);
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
    const Tensor *in[OP_PORTS] = {&(Tensor){.shape = model_shape(call)}, call->in[IN_SCALE],
                                  call->in[IN_BIAS], call->in[IN_MEAN], call->in[IN_VARIANCE]};
    standard_form(call->node)->shape(&(OpCall){call->node, in, call->out});
    shape_like_input(call);
    Job job = job_of(call);
    if (call->out[OUT_VARIANCE] && job.rows * job.plane < 2)
        fail("batch statistics need more than one value per channel, but the input has shape %s; "
             "use a batch size that leaves no batch of 1, or freeze this node",
             shape_text(&in[IN_X]->shape).chars);
    set_output_shape(call, OUT_SAVED, SHAPE(job.columns / job.set_columns, 2));
}

const OpDef op_FusedChannelNorm = {AMPC_OP("FusedChannelNorm", "AAAaa", "Aaaa"),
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

static const OpDef op_FusedChannelNormGrad = {
    AMPC_OP("FusedChannelNormGrad", "AAAA", "aaa"), .traits = OP_ANY_FLOATS,
    .shape = channel_norm_grad_shape, .run = channel_norm_grad_run};

void channel_norm_gradient(Backward *b) {
    Node *norm = b->node;
    if (norm->def != &op_FusedChannelNorm) {
        norm = compute_with(b, norm->def);
        make_channel_norm(norm);
    }
    Value *saved = add_output(norm, OUT_SAVED, DTYPE_F32);
    Node *grad =
        emit_like(b, &op_FusedChannelNormGrad, VALUES(b->x[IN_X], b->x[IN_SCALE], saved, b->dy));
    attr_set(grad, *attr_find(norm, "form"));
    attr_set_int(grad, "channels_last", attr_int(norm, "channels_last", 0));
    for (size_t i = IN_X; i <= IN_BIAS; i++)
        give_output(b, i, grad, i);
}
